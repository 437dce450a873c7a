// The web config: TLS, client certificates, passwords, headers and the rate limit; and who gets
// stacks.
#include <arpa/inet.h>
#include <fcntl.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "support/credentials.h"
#include "support/prometheus.h"

#define SERVER_NAME "subjectAltName=IP:127.0.0.1"
#define TLS(settings)                                                                              \
    "tls_server_config: {cert_file: server.crt, key_file: server.key, " settings "}\n"
#define VERIFIED "client_ca_file: ca.crt, client_auth_type: RequireAndVerifyClientCert"

static const char *const routes[] = {"/metrics", "/", "/-/healthy", "/-/ready", "/-/reload", "/x"};

static void make_certificates(const char *server_key_type) {
    make_certificate("ca", NULL, "ec", NULL);
    make_certificate("server", "ca", server_key_type, SERVER_NAME);
    make_certificate("client", "ca", "ec", "subjectAltName=DNS:prometheus,IP:::1,URI:spiffe://a/b");
}

static CURL *tls_client(const char *name) {
    CURL *client = http_client();
    curl_easy_setopt(client, CURLOPT_CAINFO, scratch_path("ca", ".crt"));
    curl_easy_setopt(client, CURLOPT_SSLCERT, name ? scratch_path(name, ".crt") : NULL);
    curl_easy_setopt(client, CURLOPT_SSLKEY, name ? scratch_path(name, ".key") : NULL);
    return client;
}

static Reply over_tls(const Exporter *exporter, CURL *client, const char *path) {
    return http_request(client, TEXT("https://127.0.0.1:%d%s", exporter->port, path), NULL);
}

static long tls_status(const Exporter *exporter, const char *name) {
    return over_tls(exporter, tls_client(name), "/metrics").status;
}

static Reply log_in(const Exporter *exporter, const char *user_and_password, const char *path) {
    CURL *client = http_client();
    curl_easy_setopt(client, CURLOPT_USERPWD, user_and_password);
    return http_request(client, TEXT("%s%s", exporter->url, path), NULL);
}

static const char *users(const char *password) {
    return TEXT("basic_auth_users: {alice: %s, bob: %s}\n", bcrypt(password, 4), bcrypt("b", 4));
}

static void assert_prometheus_scrapes(const Exporter *exporter, const char *job_settings) {
    Prometheus prometheus = prometheus_start(exporter, job_settings, NULL);
    WAIT_UNTIL(!isnan(prometheus_value(prometheus, "up")));
    assert_exactly(prometheus_value(prometheus, "perf_event_exporter_build_info"), 1);
}

TEST(no_route_answers_without_a_valid_password) {
    Exporter *exporter = EXPORTER(.web = users("se:cr\u00e9t"));
    assert_contains(log_in(exporter, "alice:se:cr\u00e9t", "/metrics").body, "build_info");
    const char *const wrong[] = {NULL,
                                 "alice:",
                                 "alice:b",
                                 "eve:se:cr\u00e9t",
                                 "Alice:se:cr\u00e9t",
                                 ":",
                                 TEXT("alice:%0600d", 0)};
    for (size_t i = 0; i < ARRAY_SIZE(routes) * ARRAY_SIZE(wrong); i++) {
        Reply reply = log_in(exporter, wrong[i % ARRAY_SIZE(wrong)], routes[i / ARRAY_SIZE(wrong)]);
        assert_int_equal(reply.status, 401);
        assert_contains(reply.headers, "WWW-Authenticate: Basic");
        assert_null(strstr(reply.body, "perf_"));
    }
    static const char *const malformed[] = {"Basic", "Basic !!!!", "Basic Ym9i",
                                            "Bearer Ym9iOmI=", "Basic Ym9iOmIAeA=="};
    for (size_t i = 0; i < ARRAY_SIZE(malformed); i++)
        assert_int_equal(
            http_get(exporter->url, ARGS(TEXT("Authorization: %s", malformed[i]))).status, 401);
    assert_int_equal(http_get(exporter->url, ARGS("Authorization: basic Ym9iOmI=")).status, 200);
}

// Each wrong guess takes a quarter of a second, so some still wait when the scrape is done.
TEST(password_guessing_stalls_no_known_client) {
    Exporter *exporter = EXPORTER(.web = TEXT("basic_auth_users: {a: %s}", bcrypt("b", 12)));
    assert_int_equal(log_in(exporter, "a:b", "/metrics").status, 200);
    struct pollfd guesses[80];
    for (size_t i = 0; i < ARRAY_SIZE(guesses); i++) {
        guesses[i] = (struct pollfd){tcp_connect(exporter->port, false), POLLIN, 0};
        tcp_send(guesses[i].fd, "GET / HTTP/1.1\r\nHost: x\r\nAuthorization: Basic YTpj\r\n\r\n");
    }
    assert_int_equal(log_in(exporter, "a:b", "/metrics").status, 200);
    assert_in_range(poll(guesses, ARRAY_SIZE(guesses), 0), 1, ARRAY_SIZE(guesses) - 1);
    assert_contains(tcp_receive(guesses[0].fd), "401");
}

TEST(only_a_certificate_of_the_ca_gets_in) {
    make_certificates("ec");
    make_certificate("other-ca", NULL, "ec", NULL);
    make_certificate("stranger", "other-ca", "ec", "subjectAltName=DNS:prometheus");
    make_certificate("no-client", "ca", "ec", "extendedKeyUsage=serverAuth");
    process_output(
        ARGS("openssl", "x509", "-new", "-subj", "/CN=expired", "-force_pubkey",
             scratch_file("client.pub", process_output(ARGS("openssl", "pkey", "-pubout", "-in",
                                                            scratch_path("client", ".key")))),
             "-days", "0", "-CA", scratch_path("ca", ".crt"), "-CAkey", scratch_path("ca", ".key"),
             "-out", scratch_path("expired", ".crt")));
    time_t valid_until = time(NULL) + 1; // this clock may lag openssl's by a tick
    WAIT_UNTIL(time(NULL) > valid_until);
    scratch_file("expired.key", read_text(scratch_path("client", ".key")));
    Exporter *exporter = EXPORTER(.web = TLS(VERIFIED));
    const char *const refused[] = {NULL, "stranger", "other-ca", "no-client", "expired"};
    for (size_t i = 0; i < ARRAY_SIZE(routes) * ARRAY_SIZE(refused); i++) {
        CURL *client = tls_client(refused[i % ARRAY_SIZE(refused)]);
        curl_easy_setopt(client, CURLOPT_SSLVERSION, i % 2 ? CURL_SSLVERSION_MAX_TLSv1_2 : 0L);
        assert_int_equal(over_tls(exporter, client, routes[i / ARRAY_SIZE(refused)]).status, 0);
    }
    assert_int_equal(http_get(exporter->url, NULL).status, 400);
    assert_int_equal(tls_status(exporter, "client"), 200);
    scratch_file("web.yml", TLS(""));
    assert_int_equal(tls_status(exporter, NULL), 0);
    assert_int_equal(tls_status(exporter, "client"), 500);
    exporter =
        EXPORTER(.web = TLS("client_ca_file: ca.crt, client_auth_type: VerifyClientCertIfGiven"));
    assert_int_equal(tls_status(exporter, NULL), 200);
    assert_int_equal(tls_status(exporter, "stranger"), 0);
}

TEST(allowed_names_are_matched_exactly) {
    make_certificates("ec");
    Exporter *exporter = EXPORTER(.web = TLS(VERIFIED));
    static const char *const names[] = {"prometheus", "prom",           "'::1'",
                                        "client",     "'spiffe://a/b'", ""};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        scratch_file("web.yml", TEXT(TLS(VERIFIED ", client_allowed_sans: [%s]"), names[i]));
        assert_int_equal(tls_status(exporter, "client"), i % 2 ? 0 : 200);
    }
    scratch_file("web.yml", TLS(VERIFIED));
    assert_int_equal(tls_status(exporter, "client"), 0);
}

TEST(prometheus_scrapes_with_a_certificate_and_a_password) {
    make_certificates("rsa:2048");
    assert_prometheus_scrapes(
        EXPORTER(.web = TEXT(TLS(VERIFIED) "%s", users("a"))),
        ", scheme: https, basic_auth: {username: alice, password: a}, tls_config: {ca_file: "
        "ca.crt, cert_file: client.crt, key_file: client.key}");
}

TEST(renewals_apply_without_a_restart) {
    make_certificates("ec");
    Exporter *exporter = EXPORTER(.web = TLS(VERIFIED));
    CURL *connected = tls_client("client");
    CURL *old_ca = tls_client("client");
    assert_int_equal(over_tls(exporter, connected, "/").status, 200);
    make_certificate("server", "ca", "ec", SERVER_NAME);
    Reply reply = over_tls(exporter, connected, "/");
    assert_true(reply.status == 200 && reply.new_connections == 0);
    curl_easy_setopt(old_ca, CURLOPT_CAINFO,
                     scratch_file("old.crt", read_text(scratch_path("ca", ".crt"))));
    make_certificates("ec");
    assert_int_equal(tls_status(exporter, "client"), 200);
    assert_int_equal(over_tls(exporter, old_ca, "/").status, 0);
    assert_int_equal(over_tls(exporter, connected, "/").status, 403);
}

TEST(a_broken_file_fails_closed_and_recovers) {
    Exporter *exporter = EXPORTER(.web = users("old"));
    assert_int_equal(log_in(exporter, "alice:old", "/metrics").status, 200);
    const char *const broken[] = {"basic_auth_users: [", "", "basic_auth_user: {}", NULL};
    for (size_t i = 0; i < ARRAY_SIZE(broken); i++) {
        if (broken[i])
            scratch_file("web.yml", broken[i]);
        else
            unlink(scratch_path("web", ".yml"));
        assert_int_equal(log_in(exporter, "alice:old", "/metrics").status, 500);
        assert_int_equal(log_in(exporter, NULL, "/metrics").status, 500);
    }
    assert_int_equal(count_occurrences(exporter_log(exporter), "refusing all requests"), 4);
    scratch_file("web.yml", users("new"));
    assert_int_equal(log_in(exporter, "alice:old", "/metrics").status, 401);
    assert_int_equal(log_in(exporter, "alice:new", "/metrics").status, 200);
}

TEST(a_fifo_is_a_broken_file) {
    make_certificates("ec");
    Exporter *exporter = EXPORTER(.web = TLS(""));
    const char *path = scratch_path("server", ".key");
    const char *key = read_text(path);
    REQUIRE(unlink(path) == 0 && mkfifo(path, 0600) == 0);
    assert_int_equal(tls_status(exporter, NULL), 500);
    assert_contains(exporter_log(exporter), "server.key: a pipe can't be read again");
    scratch_file("server.key", key);
    assert_int_equal(tls_status(exporter, NULL), 200);
}

// Under a lease, others hang in open() until the returned descriptor is closed.
static int make_hang(const char *path) {
    signal(SIGIO, SIG_IGN);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    WAIT_UNTIL(fcntl(fd, F_SETLEASE, F_WRLCK) == 0);
    return fd;
}

TEST(a_file_that_hangs_is_broken_and_holds_up_no_shutdown) {
    // With a job still running, it frees nothing at exit.
    Exporter *exporter =
        EXPORTER(.web = users("a"), .wrapper = ARGS("env", "LSAN_OPTIONS=detect_leaks=0"));
    CLEANUP(close_fd) int lease = make_hang(scratch_path("web", ".yml"));
    for (int i = 0; i < 20; i++)
        assert_int_equal(log_in(exporter, "alice:a", "/metrics").status, 500);
    assert_int_equal(count_occurrences(exporter_log(exporter), "gave no answer within 2 s"), 1);
    close_fd(&lease);
    WAIT_UNTIL(log_in(exporter, "alice:a", "/metrics").status == 200);

    lease = make_hang(scratch_path("web", ".yml"));
    tcp_send(tcp_connect(exporter->port, false), "GET / HTTP/1.1\r\nHost: x\r\n\r\n");
    WAIT_UNTIL(fcntl(lease, F_GETLEASE) != F_WRLCK);
    assert_int_equal(process_stop(exporter->process, SIGTERM), 0);
    // The kernel would have ended the lease, had the exporter waited for it.
    assert_int_equal(fcntl(lease, F_SETLEASE, F_UNLCK), 0);
}

static bool shakes_hands(const Exporter *exporter, Arguments offer) {
    return process_run(join_arguments(ARGS("openssl", "s_client", "-connect",
                                           TEXT("127.0.0.1:%d", exporter->port)),
                                      offer))
               ->status == 0;
}

TEST(versions_suites_and_curves_are_honoured) {
    make_certificates("rsa:2048");
    Exporter *exporter = EXPORTER(.web = TLS(""));
    assert_true(shakes_hands(exporter, ARGS("-tls1_2")) && shakes_hands(exporter, ARGS("-tls1_3")));
    Arguments old = ARGS("-tls1_1", "-cipher", "ALL:@SECLEVEL=0");
    assert_false(shakes_hands(exporter, old));
    scratch_file("web.yml", TLS("min_version: TLS10"));
    assert_true(shakes_hands(exporter, old));
    scratch_file("web.yml", TLS("min_version: TLS13, curve_preferences: [CurveP384]"));
    assert_false(shakes_hands(exporter, ARGS("-tls1_2")));
    assert_false(shakes_hands(exporter, ARGS("-groups", "X25519:P-256")));
    assert_true(shakes_hands(exporter, ARGS("-groups", "P-384")));
    assert_true(shakes_hands(exporter, ARGS("-groups", "X25519:P-384"))); // takes a second hello
    scratch_file("web.yml",
                 TLS("max_version: TLS12, cipher_suites: [TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, "
                     "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384]"));
    assert_false(shakes_hands(exporter, ARGS("-tls1_3")));
    assert_false(shakes_hands(exporter, ARGS("-cipher", "ECDHE-RSA-AES128-GCM-SHA256")));
    assert_true(shakes_hands(exporter, ARGS("-cipher", "ECDHE-RSA-AES256-GCM-SHA384")));
    // Go takes both: a list without any cipher for TLS 1.3, and a key that isn't marked for
    // signing.
    scratch_file("web.yml", TLS("cipher_suites: [TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA]"));
    make_certificate("server", "ca", "rsa:2048", "keyUsage=keyEncipherment");
    assert_true(shakes_hands(exporter, NULL));
}

// With -ign_eof it waits for the server, whose alert in TLS 1.3 comes after the handshake.
static void assert_alert(const Exporter *exporter, Arguments offer, const char *alert) {
    Arguments client =
        ARGS("openssl", "s_client", "-ign_eof", "-connect", TEXT("127.0.0.1:%d", exporter->port));
    assert_contains(process_err(process_run(join_arguments(client, offer))), alert);
}

TEST(a_refused_handshake_tells_both_sides_why) {
    make_certificates("ec");
    make_certificate("stranger", NULL, "ec", NULL);
    Exporter *exporter = EXPORTER(.web = TLS(VERIFIED ", curve_preferences: [CurveP256]"));
    for (int i = 0; i < 3; i++) {
        Reply reply = http_get(exporter->url, NULL);
        assert_int_equal(reply.status, 400);
        assert_string_equal(reply.body, "this port speaks TLS; use https://\n");
    }
    assert_alert(exporter, ARGS("-tls1_1", "-cipher", "ALL:@SECLEVEL=0"), "alert protocol version");
    assert_alert(exporter, ARGS("-tls1_2", "-cipher", "AES128-SHA"), "alert handshake failure");
    assert_alert(exporter, ARGS("-tls1_3", "-groups", "X25519"), "alert handshake failure");
    assert_alert(exporter, ARGS("-tls1_3"), "alert certificate required");
    assert_alert(exporter, ARGS("-tls1_2"), "alert bad certificate");
    assert_alert(
        exporter,
        ARGS("-cert", scratch_path("stranger", ".crt"), "-key", scratch_path("stranger", ".key")),
        "alert bad certificate");
    assert_int_equal(tls_status(exporter, "client"), 200);
    static const char *const causes[] = {"it sent plain HTTP", "it has no TLS version",
                                         "nothing that it offers", "it sent no certificate",
                                         "its certificate"};
    for (size_t i = 0; i < ARRAY_SIZE(causes); i++) {
        const char *line = TEXT("TLS refused 127.0.0.1: %s", causes[i]);
        WAIT_UNTIL(strstr(exporter_log(exporter), line));
        assert_int_equal(count_occurrences(exporter_log(exporter), line), 1);
    }
}

TEST(a_certificate_that_may_not_sign_needs_tls_1_2) {
    make_certificate("ca", NULL, "ec", NULL);
    make_certificate("server", "ca", "rsa:2048", "keyUsage=keyEncipherment");
    static const char *const only_1_3[] = {TLS("min_version: TLS13"),
                                           TLS("cipher_suites: [TLS_AES_128_GCM_SHA256]")};
    for (size_t i = 0; i < ARRAY_SIZE(only_1_3); i++) {
        const Process *process =
            process_run(exporter_command((Launch){.web = only_1_3[i], .flags = ARGS("once")}));
        assert_int_equal(process->status, 2);
        assert_contains(process_err(process), "TLS 1.3 needs digitalSignature");
    }
    Exporter *exporter = EXPORTER(.web = TLS(""));
    assert_true(shakes_hands(exporter, NULL));
    assert_contains(exporter_log(exporter), "Until then only TLS 1.2 works");
    make_certificate("server", "ca", "ec", "keyUsage=digitalSignature");
    assert_true(shakes_hands(EXPORTER(.web = only_1_3[0]), NULL));
}

TEST(inline_keys_headers_and_the_rate_limit) {
    make_certificates("ec");
    CLEANUP(buffer_free) Buffer web = {0};
    buffer_add_text(&web, "tls_server_config:\n  client_auth_type: ''\n  cert: \"");
    text_add_escaped(&web, read_text(scratch_path("server", ".crt")), "\n");
    buffer_add_text(&web, "\"\n  key: \"");
    text_add_escaped(&web, read_text(scratch_path("server", ".key")), "\n");
    buffer_add_text(&web, "\"\nrate_limit: {interval: 1h, burst: 2}\nhttp_server_config: {http2: "
                          "true, headers: {X-Frame-Options: deny, X-XSS-Protection: ''}}");
    Exporter *exporter = EXPORTER(.web = buffer_string(&web));
    assert_contains(over_tls(exporter, tls_client(NULL), "/").headers, "X-Frame-Options: deny\r\n");
    assert_int_equal(tls_status(exporter, NULL), 200);
    assert_int_equal(tls_status(exporter, NULL), 429);
    assert_contains(exporter_log(exporter), "http2 is not supported");
}

TEST(what_would_weaken_security_is_refused_by_name) {
    make_certificates("ec");
    static const char *const cases[][2] = {
        {"tls_config: {}", "did you mean 'tls_server_config'"},
        {"tls_server_config: {cert_file: server.crt}", "'key_file'"},
        {"tls_server_config: {cert_file: server.crt, key_file: ca.key}", "matching pair"},
        {"tls_server_config: {cert_file: none.crt, key_file: ca.key}", "none.crt: can't read"},
        {"tls_server_config: {client_allowed_sans: [a]}", "'client_allowed_sans' needs"},
        {TLS("client_ca_file: ca.crt"), "client_auth_type"},
        {TLS("client_ca_file: ca.key, client_auth_type: VerifyClientCertIfGiven"),
         "no certificate"},
        {TLS("client_auth_type: RequireAndVerify"), "unknown client_auth_type"},
        {TLS("cipher_suites: [TLS_RSA_WITH_RC4_128_SHA]"), "'TLS_RSA_WITH_RC4_128_SHA' is unknown"},
        {TLS("curve_preferences: [P256]"), "unknown curve 'P256'"},
        {TLS("min_version: TLS13, max_version: TLS12"), "'min_version'"},
        {"basic_auth_users: {alice: hunter2}",
         "web.yml:1:27: the password of 'alice' is no bcrypt"},
        {"basic_auth_users:\n  alice:\n", "no bcrypt"},
        {"http_server_config: {headers: {X-Frame-Options: allow}}", "deny or sameorigin"},
        {"rate_limit: {interval: 1s}", "'burst'"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        const Process *process =
            process_run(exporter_command((Launch){.web = cases[i][0], .flags = ARGS("once")}));
        assert_contains(process_err(process), cases[i][1]);
        assert_null(strstr(process_err(process), "hunter2"));
        assert_int_equal(process->status, 2);
    }
}

#define WITH_STACKS "samplers: [{name: f, event: faults, stacks: true}]\n"
#define PROFILE "/debug/pprof/f?last=1s"
#define OTHER_HOST "Host: node.example.org"
#define OTHER_ADDRESS "192.0.2.1"

static void assert_gets_stacks(CURL *client, const char *url, Arguments headers, bool gets) {
    static const char *const paths[] = {PROFILE, "/-/targets",
                                        "/workload/stacks?cgroup=/a&sampler=f&last=1m",
                                        "/workload?cgroup=/a&format=snapshot"};
    for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
        Reply reply = http_request(client, TEXT("%s%s", url, paths[i]), headers);
        if (reply.status != (gets ? 200 : 403))
            FAIL_TEST("%s%s with '%s' got %ld", url, paths[i], headers ? *headers : "",
                      reply.status);
        if (!gets)
            assert_contains(reply.body, "kubectl port-forward");
    }
    Reply page = http_request(client, TEXT("%s/workload?cgroup=/a", url), headers);
    assert_int_equal(page.status, 200);
    assert_int_equal(count_occurrences(page.body, "only to local and authenticated"), !gets);
}

TEST(stacks_go_to_no_proxy_and_no_other_host) {
    cgroup_create("/a");
    Exporter *exporter = EXPORTER(.config = WITH_STACKS);
    static const char *const local[] = {"Host: localhost",    "Host: LocalHost:1",
                                        "Host: 127.1.2.3:80", "Host: [::1]",
                                        "Host: [::1]:9465",   "X-Forwarder: a"};
    for (size_t i = 0; i < ARRAY_SIZE(local); i++)
        assert_gets_stacks(http_client(), exporter->url, ARGS(local[i]), true);
    static const char *const other[] = {OTHER_HOST,
                                        "Host: localhost.example.org",
                                        "Host: 127.0.0.1.example.org:80",
                                        "Host: 0.0.0.0",
                                        "Host: [::]:1",
                                        "Host: localhost:1@example.org",
                                        "Forwarded: for=127.0.0.1",
                                        "X-Forwarded-For: 127.0.0.1",
                                        "x-forwarded-proto: http"};
    for (size_t i = 0; i < ARRAY_SIZE(other); i++)
        assert_gets_stacks(http_client(), exporter->url, ARGS(other[i]), false);
    assert_gets_stacks(http_client(), exporter->url,
                       ARGS(OTHER_HOST, "Authorization: Basic Ym9iOmI="), false);
    int fd = tcp_connect(exporter->port, false);
    tcp_send(fd, "GET " PROFILE " HTTP/1.0\r\n\r\n");
    assert_contains(tcp_receive(fd), " 403 ");
    assert_int_equal(http_get(TEXT("%s/metrics", exporter->url), ARGS(OTHER_HOST)).status, 200);
}

static void leave_network(void *former) {
    if (setns(*(int *)former, CLONE_NEWNET) < 0)
        test_fail_later();
    close_fd(former);
}

// A network of the test's own, whose only device is loopback, with OTHER_ADDRESS too.
static void enter_network(void) {
    static int former;
    former = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
    REQUIRE(former >= 0 && unshare(CLONE_NEWNET) == 0);
    test_defer(leave_network, &former);
    CLEANUP(close_fd) int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    REQUIRE(ioctl(fd, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP}) == 0);
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_addr.s_addr = inet_addr(OTHER_ADDRESS)};
    struct ifreq alias = {.ifr_name = "lo:1"};
    memcpy(&alias.ifr_addr, &address, sizeof address);
    REQUIRE(ioctl(fd, SIOCSIFADDR, &alias) == 0);
}

static CURL *remote_client(void) {
    CURL *client = http_client();
    curl_easy_setopt(client, CURLOPT_INTERFACE, "host!" OTHER_ADDRESS);
    return client;
}

TEST(stacks_go_to_another_address_only_by_the_flag) {
    cgroup_create("/a");
    enter_network();
    const char *url = "http://127.0.0.1:9465";
    static const char *const addresses[] = {"127.0.0.1:9465", ":9465"};
    for (size_t i = 0; i < 2 * ARRAY_SIZE(addresses); i++) {
        bool is_open = i % 2;
        Arguments flags = ARGS("--web.listen-address", addresses[i / 2]);
        if (is_open)
            flags = join_arguments(flags, ARGS("--web.pprof-address", addresses[i / 2]));
        Process *exporter =
            process_start(exporter_command((Launch){.config = WITH_STACKS, .flags = flags}));
        WAIT_UNTIL(strstr(process_err(exporter), "listening on"));
        assert_gets_stacks(http_client(), url, NULL, true);
        assert_gets_stacks(remote_client(), url, NULL, is_open);
        assert_gets_stacks(remote_client(), url, ARGS(OTHER_HOST), is_open);
        assert_int_equal(process_stop(exporter, SIGTERM), 0);
    }
}

TEST(stacks_go_to_whom_the_web_config_has_authenticated) {
    cgroup_create("/a");
    Exporter *exporter = EXPORTER(.config = WITH_STACKS, .web = users("a"));
    CURL *client = http_client();
    curl_easy_setopt(client, CURLOPT_USERPWD, "alice:a");
    assert_gets_stacks(client, exporter->url, ARGS(OTHER_HOST), true);

    make_certificates("ec");
    static const struct {
        const char *web;
        const char *certificate;
        bool gets;
    } cases[] = {
        {TLS(VERIFIED), "client", true},
        {TLS("client_ca_file: ca.crt, client_auth_type: VerifyClientCertIfGiven"), "client", true},
        {TLS("client_ca_file: ca.crt, client_auth_type: VerifyClientCertIfGiven"), NULL, false},
        {TLS("client_auth_type: RequireAnyClientCert"), "client", false},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        exporter = EXPORTER(.config = WITH_STACKS, .web = cases[i].web);
        assert_gets_stacks(tls_client(cases[i].certificate),
                           TEXT("https://127.0.0.1:%d", exporter->port),
                           ARGS("X-Forwarded-For: " OTHER_ADDRESS), cases[i].gets);
        assert_contains(over_tls(exporter, tls_client("client"), "/-/targets").body,
                        "\"__scheme__\": \"https\"");
        assert_int_equal(process_stop(exporter->process, SIGTERM), 0);
    }
}

int main(void) {
    require_root();
    return RUN_CASES(
        CASE(stacks_go_to_no_proxy_and_no_other_host),
        CASE(stacks_go_to_another_address_only_by_the_flag),
        CASE(stacks_go_to_whom_the_web_config_has_authenticated),
        CASE(no_route_answers_without_a_valid_password),
        CASE(password_guessing_stalls_no_known_client), CASE(only_a_certificate_of_the_ca_gets_in),
        CASE(allowed_names_are_matched_exactly),
        CASE(prometheus_scrapes_with_a_certificate_and_a_password),
        CASE(renewals_apply_without_a_restart), CASE(a_broken_file_fails_closed_and_recovers),
        CASE(a_fifo_is_a_broken_file), CASE(a_file_that_hangs_is_broken_and_holds_up_no_shutdown),
        CASE(versions_suites_and_curves_are_honoured), CASE(inline_keys_headers_and_the_rate_limit),
        CASE(what_would_weaken_security_is_refused_by_name),
        CASE(a_refused_handshake_tells_both_sides_why),
        CASE(a_certificate_that_may_not_sign_needs_tls_1_2));
}
