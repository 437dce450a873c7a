// The HTTP server.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "support/cgroup_exporter.h"

static Reply get(const Exporter *exporter, const char *path, Arguments headers) {
    return http_get(TEXT("%s%s", exporter->url, path), headers);
}

#define SCRAPE "GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n"

static int ask(const Exporter *exporter, const char *request) {
    int fd = tcp_connect(exporter->port, false);
    tcp_send(fd, request);
    return fd;
}

// Of an answer with status 200.
static const char *receive_body(int fd) {
    CLEANUP(buffer_free) Buffer answer = {0};
    for (;;) {
        const char *more = tcp_receive(fd);
        REQUIRE(more[0]);
        buffer_add_text(&answer, more);
        const char *text = buffer_string(&answer);
        const char *body = strstr(text, "\r\n\r\n");
        const char *length = strstr(text, "Content-Length: ");
        if (!body || !length)
            continue;
        REQUIRE(text_after(text, "HTTP/1.1 200 "));
        if (strlen(body + 4) == strtoul(length + strlen("Content-Length: "), NULL, 10))
            return TEXT("%s", body + 4);
    }
}

// What is sent between these two arrives at the same moment.
static void freeze(const Exporter *exporter) {
    kill(exporter->process->pid, SIGSTOP);
    REQUIRE(waitpid(exporter->process->pid, NULL, WUNTRACED) > 0);
}

static void thaw(const Exporter *exporter) {
    kill(exporter->process->pid, SIGCONT);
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

// Two readings never give the same text, since it says how long each collector took.
TEST(scrapes_that_wait_together_share_a_fresh_reading) {
    cgroup_create("/a");
    Exporter *exporter = EXPORTER(0);
    int scrapers[40];
    for (int round = 1; round <= 2; round++) {
        freeze(exporter);
        WORK("/a", ANY_CPU, "faults", "10000");
        for (size_t i = 0; i < ARRAY_SIZE(scrapers); i++) {
            if (round == 1)
                scrapers[i] = tcp_connect(exporter->port, false);
            tcp_send(scrapers[i], SCRAPE);
        }
        int page = ask(exporter, "GET / HTTP/1.1\r\nHost: x\r\n\r\n");
        int cpu = ask(exporter, "GET /metrics?collect[]=cpu HTTP/1.1\r\nHost: x\r\n\r\n");
        int other_format = ask(exporter, "GET /metrics HTTP/1.1\r\nHost: x\r\n"
                                         "Accept: application/openmetrics-text\r\n\r\n");
        thaw(exporter);
        const char *first = receive_body(scrapers[0]);
        assert_near(faults_of(exposition_parse(first), "/a"), round * 10000, 1);
        for (size_t i = 1; i < ARRAY_SIZE(scrapers); i++)
            REQUIRE(text_equal(receive_body(scrapers[i]), first));
        assert_contains(receive_body(page), "href=\"workload?cgroup=/a\"");
        assert_null(strstr(receive_body(cpu), "perf_cgroup_"));
        assert_true(text_ends_with(receive_body(other_format), "# EOF\n"));
    }
}

static double read_calls(const Exporter *exporter) {
    const char *line = strstr(read_text(TEXT("/proc/%d/io", exporter->process->pid)), "syscr:");
    REQUIRE(line);
    return strtod(line + strlen("syscr:"), NULL);
}

// A full reading takes at least one read() for each cgroup.
TEST(nothing_is_read_that_nobody_waits_for) {
    cgroups_create("/c", 200);
    Exporter *exporter =
        EXPORTER(.config = "{presets: [software], collectors: {cgroup: {engine: events}}}");
    scrape(exporter);
    double before = read_calls(exporter);
    scrape(exporter);
    double per_reading = read_calls(exporter) - before;
    assert_between(per_reading, 200, INFINITY);

    before = read_calls(exporter);
    for (int i = 0; i < 40; i++)
        assert_int_equal(get(exporter, "/metrics?collect[]=cpu", NULL).status, 200);
    assert_between(read_calls(exporter) - before, 0, 20 * per_reading);

    before = read_calls(exporter);
    for (int i = 0; i < 200; i++) {
        int fd = tcp_open(exporter->port, false);
        // The request leaves only with the end of the connection.
        setsockopt(fd, IPPROTO_TCP, TCP_CORK, &(int){1}, sizeof(int));
        tcp_send(fd, SCRAPE);
        close(fd);
        assert_int_equal(get(exporter, "/-/healthy", NULL).status, 200);
    }
    scrape(exporter);
    assert_between(read_calls(exporter) - before, per_reading / 2, 40 * per_reading);
}

TEST(a_client_that_only_stops_sending_is_answered) {
    Exporter *exporter = EXPORTER(.web = "{}");
    freeze(exporter);
    int listening = ask(exporter, SCRAPE);
    shutdown(listening, SHUT_WR);
    int leaving = tcp_open(exporter->port, false);
    tcp_send(leaving, SCRAPE);
    shutdown(leaving, SHUT_WR);
    thaw(exporter);
    assert_int_equal(get(exporter, "/-/healthy", NULL).status, 200);
    setsockopt(leaving, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    close(leaving);
    assert_contains(receive_body(listening), "perf_event_exporter_build_info");
}

TEST(reloads_that_wait_together_are_one) {
    Exporter *exporter = EXPORTER(.config = "{}", .flags = RELOADABLE);
    int clients[10];
    freeze(exporter);
    write_text(exporter->config_path, "raw: true");
    for (size_t i = 0; i < ARRAY_SIZE(clients); i++)
        clients[i] = ask(exporter, "POST /-/reload HTTP/1.1\r\nHost: x\r\n\r\n");
    thaw(exporter);
    for (size_t i = 0; i < ARRAY_SIZE(clients); i++)
        assert_string_equal(receive_body(clients[i]), "reloaded\n");
    assert_int_equal(count_occurrences(exporter_log(exporter), "reloaded the config"), 1);
}

// Each answer has over 4 MiB, so together they are more than the limit.
TEST(stalled_readers_are_cut_off_before_the_memory_limit) {
    if (SANITIZED)
        skip();
    cgroups_create(TEXT("/%0240d/%0240d/%0240d/%0240d/%0240d/", 1, 2, 3, 4, 5), 300);
    const char *procs = TEXT("%s/cgroup.procs", cgroup_create_with_memory_limit("64M"));
    Exporter *exporter =
        EXPORTER(.config = "{raw: true, presets: [software], collectors: {cgroup: "
                           "{engine: events, include: ['/*/*/*/*/*/*']}}}",
                 .wrapper = ARGS("sh", "-c", "echo $$ >\"$0\" && exec \"$@\"", procs));
    for (int i = 0; i < 20; i++) {
        struct pollfd reader = {tcp_connect(exporter->port, true), POLLIN, 0};
        tcp_send(reader.fd, SCRAPE);
        WAIT_UNTIL(poll(&reader, 1, 0) == 1);
    }
    assert_between(
        metric(scrape(exporter), "perf_event_exporter_dropped_total{limit='connections'}"), 17, 20);
    assert_between(strlen(exporter->last->text), 4 << 20, INFINITY);

    // Those that share an answer still fill a socket each.
    double before =
        metric(exporter->last, "perf_event_exporter_dropped_total{limit='connections'}");
    struct pollfd readers[300];
    freeze(exporter);
    for (size_t i = 0; i < ARRAY_SIZE(readers); i++) {
        readers[i] = (struct pollfd){tcp_connect(exporter->port, true), POLLIN, 0};
        tcp_send(readers[i].fd, SCRAPE);
    }
    thaw(exporter);
    WAIT_UNTIL(poll(readers, ARRAY_SIZE(readers), 0) == ARRAY_SIZE(readers));
    assert_between(
        metric(scrape(exporter), "perf_event_exporter_dropped_total{limit='connections'}") - before,
        200, 303);
}

TEST(several_addresses_and_a_taken_one) {
    const char *address = TEXT("--web.listen-address=localhost:%d", free_port());
    Exporter *exporter = EXPORTER(.flags = ARGS(address));
    WAIT_UNTIL(count_occurrences(exporter_log(exporter), "listening on") == 2);
    scrape(exporter);
    const Process *second = process_run(exporter_command((Launch){.flags = ARGS(address)}));
    assert_int_equal(second->status, 1);
    assert_contains(process_err(second), "already in use; choose another --web.listen-address");
    const Process *third = process_run(exporter_command(
        (Launch){.flags = ARGS("--web.listen-address=127.0.0.1:0",
                               TEXT("--web.pprof-address=127.0.0.1:%d", exporter->port))}));
    assert_contains(process_err(third), "already in use; choose another --web.pprof-address");
    const Process *unknown =
        process_run(exporter_command((Launch){.flags = ARGS("--web.listen-address=a..b:1")}));
    assert_contains(process_err(unknown), "a..b:1: that name doesn't resolve");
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

// `layout` has a %s for `count` times the part.
static long status_with_many(const Exporter *exporter, const char *layout, const char *part,
                             int count) {
    CLEANUP(buffer_free) Buffer parts = {0};
    for (int i = 0; i < count; i++)
        buffer_add_text(&parts, part);
    CLEANUP(close_fd) int fd = tcp_open(exporter->port, false);
    tcp_send(fd, TEXT(layout, buffer_string(&parts)));
    const char *status = text_after(tcp_receive(fd), "HTTP/1.1 ");
    return status ? strtol(status, NULL, 10) : 0;
}

// The counts lie around the point where a request only just fits.
TEST(a_request_of_any_size_gets_a_status) {
    Exporter *exporter = EXPORTER(0);
    static const struct {
        const char *layout;
        const char *part;
        int fitting;
        int too_many;
        long refusal;
    } cases[] = {
        {"GET /-/healthy?%s HTTP/1.1\r\nHost: x\r\n\r\n", "a=b&", 400, 600, 414},
        {"GET /-/healthy HTTP/1.1\r\nHost: x\r\n%s\r\n", "a: b\r\n", 400, 600, 431},
        {"GET /-/healthy HTTP/1.1\r\nHost: x\r\nCookie: %sa=b\r\n\r\n", "a=b; ", 400, 600, 431},
        {"GET /-/healthy HTTP/1.1\r\nHost: x\r\na: %s\r\n\r\n", "0123456789", 3100, 3300, 431},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        const char *layout = cases[i].layout;
        int count = cases[i].fitting;
        while (count < cases[i].too_many &&
               status_with_many(exporter, layout, cases[i].part, count) == 200)
            count++;
        assert_in_range(count, cases[i].fitting + 1, cases[i].too_many - 1);
        for (; count <= cases[i].too_many; count++)
            assert_int_equal(status_with_many(exporter, layout, cases[i].part, count),
                             cases[i].refusal);
    }
}

// A limit of 256 descriptors leaves 48 for connections.
TEST(idlers_and_tricklers_lock_nobody_out) {
    Exporter *exporter = EXPORTER(.wrapper = ARGS("prlimit", "--nofile=256"));
    int first = tcp_connect(exporter->port, false);
    for (int i = 0; i < 300; i++)
        tcp_send(tcp_connect(exporter->port, false),
                 i % 2 ? "GET /-/ready HTTP/1.1\r\nHost: x\r\n\r\n" : "GE");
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
        CASE(scrapes_that_wait_together_share_a_fresh_reading),
        CASE(nothing_is_read_that_nobody_waits_for),
        CASE(a_client_that_only_stops_sending_is_answered),
        CASE(reloads_that_wait_together_are_one),
        CASE(stalled_readers_are_cut_off_before_the_memory_limit),
        CASE(a_request_of_any_size_gets_a_status),
        CASE(sigterm_ends_it_cleanly_with_clients_connected), CASE(oversized_requests_are_refused),
        CASE(idlers_and_tricklers_lock_nobody_out));
}
