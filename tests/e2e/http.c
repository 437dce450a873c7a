// The HTTP server.
#include <poll.h>
#include <signal.h>

#include "support/cgroup_exporter.h"

static Reply get(const Exporter *exporter, const char *path, Arguments headers) {
    return http_get(TEXT("%s%s", exporter->url, path), headers);
}

TEST(routes) {
    Exporter *exporter = EXPORTER(.flags = ARGS("--web.telemetry-path", "/perf"));
    assert_int_equal(get(exporter, "/-/healthy", NULL).status, 200);
    assert_int_equal(get(exporter, "/-/ready", NULL).status, 200);
    assert_contains(get(exporter, "/", NULL).body, "href=\"./perf\"");
    assert_contains(get(exporter, "/perf", NULL).body, "perf_event_exporter_build_info");
    assert_int_equal(get(exporter, "/metrics", NULL).status, 404);
    CURL *client = http_client();
    curl_easy_setopt(client, CURLOPT_POSTFIELDS, "a=b");
    Reply reply = http_request(client, TEXT("%s/perf", exporter->url), NULL);
    assert_int_equal(reply.status, 405);
    assert_contains(reply.headers, "Allow: GET, HEAD");
}

TEST(formats_are_negotiated) {
    Exporter *exporter = EXPORTER(0);
    assert_contains(get(exporter, "/metrics", ARGS("Accept: image/png")).headers,
                    "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n");
    Reply reply = get(exporter, "/metrics", ARGS("Accept: application/openmetrics-text"));
    assert_contains(reply.headers,
                    "Content-Type: application/openmetrics-text; version=1.0.0; charset=utf-8\r\n");
    assert_true(text_ends_with(reply.body, "\n# EOF\n"));
}

TEST(gzip_keep_alive_and_head) {
    Exporter *exporter = EXPORTER(0);
    const char *url = TEXT("%s/metrics", exporter->url);
    CURL *client = http_client();
    assert_null(strstr(http_request(client, url, NULL).headers, "Content-Encoding"));
    curl_easy_setopt(client, CURLOPT_NOBODY, 1L);
    Reply head = http_request(client, url, NULL);
    assert_true(head.status == 200 && head.length == 0 && head.new_connections == 0);
    curl_easy_setopt(client, CURLOPT_NOBODY, 0L);
    curl_easy_setopt(client, CURLOPT_ACCEPT_ENCODING, "gzip");
    Reply zipped = http_request(client, url, NULL);
    assert_contains(zipped.headers, "Content-Encoding: gzip");
    assert_int_equal(zipped.new_connections, 0);
    assert_exactly(metric(exposition_parse(zipped.body), "perf_event_exporter_build_info"), 1);
}

TEST(collectors_can_be_picked) {
    cgroup_create("/a");
    Exporter *exporter = EXPORTER(0);
    const char *only_cpu = get(exporter, "/metrics?collect%5B%5D=cpu", NULL).body;
    assert_true(strstr(only_cpu, "\nperf_cpu_") && !strstr(only_cpu, "cgroup_"));
    const char *not_cpu = get(exporter, "/metrics?exclude[]=cpu", NULL).body;
    assert_true(strstr(not_cpu, "\nperf_cgroup_") && !strstr(not_cpu, "perf_cpu_"));
    const char *both = get(exporter, "/metrics?collect[]=cpu&collect[]=cgroup", NULL).body;
    assert_true(strstr(both, "\nperf_cgroup_") && strstr(both, "\nperf_cpu_"));
    Reply unknown = get(exporter, "/metrics?collect[]=gpu", NULL);
    assert_int_equal(unknown.status, 400);
    assert_contains(unknown.body, "cgroup, cpu");
    assert_int_equal(get(exporter, "/metrics?collect[]=cpu&exclude[]=cgroup", NULL).status, 400);
}

// The body is larger than any socket buffer, and descriptors reach far past select()'s 1024.
TEST(slow_clients_stall_nobody) {
    cgroups_create(TEXT("/%0240d/%0240d/%0240d/%0240d/%0240d/", 1, 2, 3, 4, 5), 600);
    Exporter *exporter = EXPORTER(.config = "{raw: true, presets: [software], collectors: {cgroup: "
                                            "{engine: events, include: ['/*/*/*/*/*/*']}}}");
    tcp_send(tcp_connect(exporter->port, false), "GET /metrics HTTP/1.1\r\nHo");
    struct pollfd reader = {tcp_connect(exporter->port, true), POLLIN, 0};
    tcp_send(reader.fd, "GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n");
    WAIT_UNTIL(poll(&reader, 1, 0) == 1);
    assert_int_equal(cgroup_count(scrape(exporter)), 600);
    assert_between(strlen(exporter->last->text), 8 << 20, INFINITY);
    // Together they would hold more than 128 MiB.
    for (int i = 0; i < 16; i++) {
        reader.fd = tcp_connect(exporter->port, true);
        tcp_send(reader.fd, "GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n");
        WAIT_UNTIL(poll(&reader, 1, 0) == 1);
    }
    assert_between(
        metric(scrape(exporter), "perf_event_exporter_dropped_total{limit='connections'}"), 1, 17);
}

TEST(concurrent_scrapes_dont_disturb_each_other) {
    cgroup_create("/a");
    Exporter *exporter = EXPORTER(0);
    Process *clients[8];
    for (size_t i = 0; i < ARRAY_SIZE(clients); i++)
        clients[i] = process_start(ARGS("curl", "-sSf", "--noproxy", "*", "-o",
                                        TEXT("%s/body-%zu-#1", scratch_directory(), i),
                                        TEXT("%s/metrics?[1-25]", exporter->url)));
    WORK("/a", ANY_CPU, "faults", "50000");
    for (size_t i = 0; i < ARRAY_SIZE(clients); i++) {
        assert_int_equal(process_wait(clients[i]), 0);
        const Exposition *last = NULL;
        for (int n = 1; n <= 25; n++) {
            const Exposition *next =
                exposition_parse(read_text(TEXT("%s/body-%zu-%d", scratch_directory(), i, n)));
            assert_no_counter_fell(last ? last : next, next);
            last = next;
        }
    }
    assert_near(faults_of(scrape(exporter), "/a"), 50000, 1);
}

TEST(several_addresses_and_a_taken_one) {
    const char *address = TEXT("--web.listen-address=localhost:%d", free_port());
    Exporter *exporter = EXPORTER(.flags = ARGS(address));
    WAIT_UNTIL(count_occurrences(exporter_log(exporter), "listening on") == 2);
    scrape(exporter);
    const Process *second = process_run(exporter_command((Launch){.flags = ARGS(address)}));
    assert_int_equal(second->status, 1);
    assert_contains(process_err(second), "Address already in use");
}

TEST(sigterm_ends_it_cleanly_with_clients_connected) {
    Exporter *exporter = EXPORTER(.flags = ARGS("--log.format=json"));
    tcp_send(tcp_connect(exporter->port, false), "GET /met");
    scrape(exporter);
    assert_int_equal(process_stop(exporter->process, SIGTERM), 0);
    assert_contains(exporter_log(exporter),
                    "\"level\":\"info\",\"msg\":\"stopping on SIGTERM\"}\n");
}

TEST(oversized_requests_are_refused) {
    Exporter *exporter = EXPORTER(0);
    assert_int_equal(get(exporter, "/metrics", ARGS(TEXT("X: %016000d", 0))).status, 200);
    static const char *const requests[][2] = {
        {"GET / HTTP/1.1\r\nHost: x\r\nX: %032800d", " 431 "},
        {"GET /%032800d", " 414 "},
        {"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 7%04d\r\n\r\n", " 413 "}};
    for (size_t i = 0; i < ARRAY_SIZE(requests); i++) {
        int fd = tcp_connect(exporter->port, false);
        tcp_send(fd, TEXT(requests[i][0], 0));
        assert_contains(tcp_receive(fd), requests[i][1]);
    }
}

// A limit of 256 descriptors leaves 48 for connections.
TEST(idlers_and_tricklers_lock_nobody_out) {
    Exporter *exporter = EXPORTER(.wrapper = ARGS("prlimit", "--nofile=256"));
    int first = tcp_connect(exporter->port, false);
    for (int i = 0; i < 300; i++)
        tcp_send(tcp_connect(exporter->port, false),
                 i % 2 ? "GET /-/ready HTTP/1.1\r\n\r\n" : "GE");
    struct pollfd trickler = {tcp_connect(exporter->port, false), POLLIN, 0};
    tcp_send(trickler.fd, "GET /");
    assert_exactly(
        metric(scrape(exporter), "perf_event_exporter_limit_reached{limit='connections'}"), 1);
    assert_exactly(metric(exporter->last, "perf_event_exporter_dropped_total{limit='connections'}"),
                   303 - 48);
    assert_string_equal(tcp_receive(first), "");
    WAIT_UNTIL(poll(&trickler, 1, 100) == 1 || send(trickler.fd, "a", 1, MSG_NOSIGNAL) < 0);
    assert_contains(tcp_receive(trickler.fd), "408 Request Timeout");
}

int main(void) {
    require_root();
    return RUN_CASES(
        CASE(routes), CASE(formats_are_negotiated), CASE(gzip_keep_alive_and_head),
        CASE(collectors_can_be_picked), CASE(slow_clients_stall_nobody),
        CASE(concurrent_scrapes_dont_disturb_each_other), CASE(several_addresses_and_a_taken_one),
        CASE(sigterm_ends_it_cleanly_with_clients_connected), CASE(oversized_requests_are_refused),
        CASE(idlers_and_tricklers_lock_nobody_out));
}
