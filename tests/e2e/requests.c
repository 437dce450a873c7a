// The requests collector, against a client and a server that follow a script.
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/un.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include "support/exporter.h"

#define CONFIG(more) "collectors: {requests: {enabled: true, " more "}, cgroup: {warm_up: 0s}}"

// A script's steps: >N and <N are so many bytes to the server and to the client; cN and sN are a
// pause of the client or the server, in milliseconds.
typedef struct {
    const char *server;  // its cgroup; /server by default
    const char *opening; // once on each
    const char *script;
    int family;      // AF_INET by default
    int connections; // one after the other; 1 by default
    int times;
    bool defers_accept;
    bool hangs_at_last; // the server, before it accepts the last connection
    bool awaits_signal; // the client stops itself after the opening
} Talk;

typedef struct {
    Talk talk;
    struct sockaddr_storage address;
    socklen_t address_size;
    int listener;
    pid_t client;
    pid_t server;
    double *waited_seconds; // by the client's clock; shared with it
} Pair;

static void check(bool is_true) {
    if (!is_true)
        _exit(EXIT_FAILURE);
}

static void play(const Pair *pair, int fd, const char *script, bool is_client) {
    static char bytes[1 << 16];
    uint64_t sent_ns = 0;
    for (char *step = (char *)script; step && *step; step += strspn(step, " ")) {
        char action = *step;
        ssize_t amount = strtol(step + 1, &step, 10);
        if (action == (is_client ? 'c' : 's')) {
            usleep((useconds_t)amount * 1000);
        } else if (action == (is_client ? '>' : '<')) {
            sent_ns = monotonic_ns();
            check(write(fd, bytes, (size_t)amount) == amount);
        } else if (action == (is_client ? '<' : '>')) {
            check(recv(fd, bytes, (size_t)amount, MSG_WAITALL) == amount);
            if (is_client && sent_ns)
                *pair->waited_seconds += ns_to_seconds(monotonic_ns() - sent_ns);
            sent_ns = 0;
        }
    }
}

static void run_side(const Pair *pair, bool is_client) {
    const Talk *talk = &pair->talk;
    for (int i = 0; i < talk->connections; i++) {
        if (!is_client && talk->hangs_at_last && i == talk->connections - 1)
            pause();
        int fd =
            is_client ? socket(talk->family, SOCK_STREAM, 0) : accept(pair->listener, NULL, NULL);
        check(fd >= 0);
        check(!is_client ||
              connect(fd, (struct sockaddr *)&pair->address, pair->address_size) == 0);
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        play(pair, fd, talk->opening, is_client);
        if (is_client && talk->awaits_signal)
            raise(SIGSTOP);
        for (int time = 0; time < talk->times; time++)
            play(pair, fd, talk->script, is_client);
        close(fd);
    }
}

static pid_t start_side(const Pair *pair, const char *cgroup, bool is_client) {
    if (access(cgroup_directory(cgroup), F_OK) < 0)
        cgroup_create(cgroup);
    const char *members = TEXT("%s/cgroup.procs", cgroup_directory(cgroup));
    pid_t pid = fork();
    REQUIRE(pid >= 0);
    if (pid > 0)
        return pid;
    FILE *file = fopen(members, "we");
    check(file && fputs("0", file) >= 0 && fclose(file) == 0);
    run_side(pair, is_client);
    _exit(EXIT_SUCCESS);
}

static void kill_side(pid_t *pid) {
    if (*pid > 0 && kill(*pid, SIGKILL) == 0)
        waitpid(*pid, NULL, 0);
    *pid = 0;
}

static void end_pair(void *data) {
    Pair *pair = data;
    kill_side(&pair->client);
    kill_side(&pair->server);
    close(pair->listener);
    munmap(pair->waited_seconds, sizeof(double));
}

// The listener is made in the test's own cgroup, as systemd would make it.
static Pair *start_pair(Talk talk) {
    talk.family = talk.family ?: AF_INET;
    talk.connections = talk.connections ?: 1;
    Pair *pair = arena_alloc(&test_arena, sizeof *pair);
    *pair = (Pair){.talk = talk,
                   .address = {.ss_family = (sa_family_t)talk.family},
                   .address_size = sizeof pair->address,
                   .listener = socket(talk.family, SOCK_STREAM | SOCK_CLOEXEC, 0),
                   .waited_seconds = mmap(NULL, sizeof(double), PROT_READ | PROT_WRITE,
                                          MAP_SHARED | MAP_ANONYMOUS, -1, 0)};
    struct sockaddr *address = (struct sockaddr *)&pair->address;
    if (talk.family == AF_INET)
        ((struct sockaddr_in *)address)->sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    if (talk.family == AF_INET6)
        ((struct sockaddr_in6 *)address)->sin6_addr = in6addr_loopback;
    socklen_t size = talk.family == AF_UNIX ? sizeof(sa_family_t) : sizeof pair->address;
    if (bind(pair->listener, address, size) < 0)
        skip_because("loopback has no address of that family");
    REQUIRE(getsockname(pair->listener, address, &pair->address_size) == 0);
    REQUIRE(listen(pair->listener, 16) == 0);
    if (talk.defers_accept)
        setsockopt(pair->listener, IPPROTO_TCP, TCP_DEFER_ACCEPT, &(int){10}, sizeof(int));
    pair->server = start_side(pair, talk.server ?: "/server", false);
    pair->client = start_side(pair, "/client", true);
    test_defer(end_pair, pair);
    if (talk.awaits_signal)
        REQUIRE(waitid(P_PID, (id_t)pair->client, &(siginfo_t){0}, WSTOPPED) == 0);
    return pair;
}

// Returns for how long the client has waited.
static double finish(Pair *pair) {
    pid_t *sides[] = {&pair->client, &pair->server};
    kill(pair->client, SIGCONT);
    for (size_t i = 0; i < ARRAY_SIZE(sides); i++) {
        int status = -1;
        waitpid(*sides[i], &status, 0);
        *sides[i] = 0;
        assert_int_equal(status, 0);
    }
    return *pair->waited_seconds;
}

#define START(...) start_pair((Talk){__VA_ARGS__})
#define TALK(...) finish(START(__VA_ARGS__))

static double served(const Exposition *exposition) {
    return metric(exposition, "perf_cgroup_request_seconds_count{cgroup='/server'}");
}

static double calls_to(const Exposition *exposition, const char *peer) {
    return metric(exposition, "perf_cgroup_calls_total{cgroup='/client',peer='%s'}", peer);
}

static double call_seconds(const Exposition *exposition) {
    return metric(exposition, "perf_cgroup_call_seconds_total{cgroup='/client'}");
}

static double untimed(const Exposition *exposition, const char *side) {
    return metric(exposition, "perf_cgroup_untimed_exchanges_total{cgroup='/%s',side='%s'}", side,
                  side);
}

// The server pauses for 2 ms in each, so the truth lies between that and the client's own figure.
static void assert_timed(const Exposition *exposition, int count, double waited) {
    assert_exactly(served(exposition), count);
    assert_exactly(calls_to(exposition, "/server"), count);
    assert_between(metric(exposition, "perf_cgroup_request_seconds_sum{cgroup='/server'}"),
                   count * 0.002, waited);
    assert_between(call_seconds(exposition), count * 0.002, waited);
    assert_exactly(metric(exposition, "perf_cgroup_request_seconds_bucket{le='0.001'}"), 0);
    assert_exactly(metric(exposition, "perf_cgroup_request_seconds_count{cgroup='/client'}"), 0);
    assert_exactly(metric(exposition, "perf_cgroup_calls_total{cgroup='/server'}"), 0);
    assert_exactly(metric(exposition, "perf_cgroup_untimed_exchanges_total"), 0);
}

TEST(known_requests_are_counted_and_timed_over_tcp) {
    // Linux 5.10, in a guest, takes a further capability to lock memory.
    Arguments unprivileged = ARGS(WITH_CAPABILITIES("+perfmon,+bpf"));
    Exporter *exporter =
        EXPORTER(.config = CONFIG(""), .wrapper = in_guest() ? NULL : unprivileged);
    const char *script = ">200 s2 <300";
    double waited = TALK(.script = script, .times = 20);
    assert_timed(scrape(exporter), 20, waited);
    waited += TALK(.script = script, .times = 1, .connections = 10);
    assert_timed(scrape(exporter), 30, waited);
    waited += TALK(.script = script, .times = 1, .connections = 10, .defers_accept = true);
    assert_timed(scrape(exporter), 40, waited);
    waited += TALK(.opening = "<80 c5", .script = ">1 s2 <1", .times = 3);
    assert_timed(scrape(exporter), 43, waited);
    waited += TALK(.family = AF_INET6, .script = script, .times = 7);
    assert_timed(scrape(exporter), 50, waited);
}

static bool has_unix_streams(void) {
    struct utsname system;
    REQUIRE(uname(&system) == 0);
    return strverscmp(system.release, "6.3") >= 0;
}

TEST(known_requests_are_counted_on_unix_streams_since_linux_6_3) {
    Exporter *exporter = EXPORTER(.config = CONFIG(""));
    double waited = TALK(.family = AF_UNIX, .script = ">200 s2 <300", .times = 5, .connections = 4);
    if (has_unix_streams())
        assert_timed(scrape(exporter), 20, waited);
    else
        assert_between(served(scrape(exporter)), 0, 20); // a distribution may have the tracepoint
}

TEST(known_requests_on_a_connection_from_before_the_start_survive_a_reload) {
    Pair *pair =
        START(.opening = "<1", .script = ">200 s2 <300", .times = 20, .awaits_signal = true);
    Exporter *exporter = EXPORTER(.config = CONFIG(""), .flags = RELOADABLE);
    double waited = finish(pair);
    pair = START(.opening = ">200 s2 <300", .script = ">200 s2 <300", .times = 9,
                 .awaits_signal = true);
    assert_int_equal(reload(exporter, CONFIG("max_peers: 3")).status, 200);
    waited += finish(pair);
    assert_timed(scrape(exporter), 30, waited);
}

TEST(known_call_that_hangs_counts_while_it_lasts_and_only_once) {
    Exporter *exporter = EXPORTER(.config = CONFIG(""));
    uint64_t started_ns = monotonic_ns();
    Pair *pair = START(.script = ">200 s1000000 <1", .times = 1);
    WAIT_UNTIL(metric(scrape(exporter), "perf_cgroup_call_seconds_total{peer='/server'}") > 0.6);
    assert_exactly(calls_to(exporter->last, "/server"), 0);
    double hung = call_seconds(exporter->last);
    kill_side(&pair->client);
    double lasted = ns_to_seconds(monotonic_ns() - started_ns);
    WAIT_UNTIL(
        metric(scrape(exporter), "perf_cgroup_unanswered_requests_total{cgroup='/server'}") == 1);
    assert_between(call_seconds(exporter->last), hung, lasted);
    assert_exactly(calls_to(exporter->last, "/server"), 1);
    assert_exactly(served(exporter->last), 0);
}

TEST(a_server_that_hangs_behind_a_new_unix_stream_is_named) {
    if (!has_unix_streams())
        skip_because("timing Unix streams takes Linux 6.3");
    Exporter *exporter = EXPORTER(.config = CONFIG(""));
    Pair *pair = START(.family = AF_UNIX, .script = ">200 <1", .times = 1, .connections = 2,
                       .hangs_at_last = true);
    WAIT_UNTIL(metric(scrape(exporter), "perf_cgroup_call_seconds_total{cgroup='/client'}") > 0.6);
    kill_side(&pair->client);
    assert_exactly(metric(exporter->last, "perf_cgroup_call_seconds_total{peer='/server'}"),
                   call_seconds(exporter->last));
}

TEST(a_time_out_after_a_broken_turn_is_counted_as_left_out) {
    Exporter *exporter = EXPORTER(.config = CONFIG(""));
    TALK(.script = ">200 c20 >5000 c200 s200", .times = 1);
    assert_exactly(untimed(scrape(exporter), "client"), 1);
    assert_exactly(call_seconds(exporter->last), 0);
}

// It takes 24 exchanges to make up for three broken turns.
TEST(one_long_reply_leaves_out_only_the_next_exchanges) {
    Exporter *exporter = EXPORTER(.config = CONFIG(""));
    const char *opening = ">10 <10";
    for (int i = 0; i < 30; i++)
        opening = TEXT("%s s20 <10", opening);
    TALK(.opening = opening, .script = ">10 <10", .times = 100);
    assert_exactly(served(scrape(exporter)), 76);
    assert_exactly(untimed(exporter->last, "server"), 25);
}

TEST(early_headers_streams_and_overlapping_requests_are_left_out) {
    Exporter *exporter = EXPORTER(.config = CONFIG(""));
    const Talk talks[] = {
        {.script = ">200 <100 s60 <300", .times = 5},
        {.opening = ">200", .script = "<100 s20", .times = 10},
        {.script = "c20 >50", .times = 10},
        {.script = ">50 c20 >50 c20 >50 c20 >50 <100", .times = 2},
    };
    for (size_t i = 0; i < ARRAY_SIZE(talks); i++) {
        finish(start_pair(talks[i]));
        assert_exactly(served(scrape(exporter)), 0);
        assert_exactly(call_seconds(exporter->last), 0);
    }
    assert_exactly(untimed(exporter->last, "server"), 8);
    assert_exactly(untimed(exporter->last, "client"), 8);
    assert_exactly(metric(exporter->last, "perf_cgroup_unanswered_requests_total"), 0);
}

TEST(a_handshake_of_the_shape_of_tls_is_no_request) {
    Exporter *exporter = EXPORTER(.config = CONFIG(""));
    double waited = TALK(.opening = ">517 <1500 >80 <500", .script = ">200 s2 <300", .times = 10);
    assert_exactly(served(scrape(exporter)), 10);
    assert_exactly(calls_to(exporter->last, "/server"), 10);
    assert_between(call_seconds(exporter->last), 0.02, waited);
    // The client's last flight goes with its request, so only the shortness gives it away.
    TALK(.script = ">517 <1500 >280 s2 <300", .times = 1, .connections = 5);
    assert_exactly(served(scrape(exporter)), 10);
    assert_exactly(untimed(exporter->last, "server"), 10);
    // Nor does the hello count when a reading finds the request waiting.
    START(.script = ">517 <1500 >280 s1000000 <1", .times = 1);
    WAIT_UNTIL(untimed(scrape(exporter), "server") == 11);
    assert_exactly(served(exporter->last), 10);
}

TEST(peers_are_bounded_and_both_families_have_the_same) {
    Exporter *exporter = EXPORTER(.config = CONFIG("max_peers: 2"));
    for (int i = 0; i < 4; i++) {
        TALK(.server = TEXT("/server%d", i), .script = ">10 <10", .times = 10 + i);
        scrape(exporter);
    }
    const Exposition *last = exporter->last;
    assert_exactly(series_count(last, "perf_cgroup_calls_total{cgroup='/client'}"), 3);
    assert_exactly(series_count(last, "perf_cgroup_call_seconds_total{cgroup='/client'}"), 3);
    assert_exactly(calls_to(last, "/server0"), 10);
    assert_exactly(calls_to(last, "/server1"), 11);
    assert_exactly(calls_to(last, "__other__"), 25);
    REQUIRE(metric(last, "perf_cgroup_call_seconds_total{peer='/server1'}") > 0);
}

TEST(a_server_out_of_sight_is_named_by_its_address) {
    Exporter *exporter = EXPORTER(.config = CONFIG(""));
    // The root of what the exporter sees is no workload.
    for (int family = AF_INET; family <= AF_INET6; family += AF_INET6 - AF_INET) {
        Pair *pair = START(.family = family, .server = "", .script = ">10 <10", .times = 6);
        finish(pair);
        int port = ntohs(((struct sockaddr_in *)&pair->address)->sin_port);
        const char *peer = TEXT("%s:%d", family == AF_INET ? "127.0.0.1" : "[::1]", port);
        assert_exactly(calls_to(scrape(exporter), peer), 6);
    }
}

TEST(a_removed_workload_keeps_its_last_requests) {
    cgroup_create("/server");
    cgroup_create("/client");
    Exporter *exporter = EXPORTER(.config = CONFIG(""));
    double waited = TALK(.script = ">200 s2 <300", .times = 10);
    cgroup_remove("/server");
    cgroup_remove("/client");
    assert_timed(scrape(exporter), 10, waited);
}

TEST(sockets_that_find_no_room_are_counted_and_logged) {
    Exporter *exporter = EXPORTER(.config = CONFIG("max_sockets: 1"));
    TALK(.script = ">10 <10", .times = 10);
    REQUIRE(metric(scrape(exporter), "perf_event_exporter_dropped_total{limit='bpf_map'}") >= 10);
    WAIT_UNTIL(strstr(exporter_log(exporter), "raise collectors.requests.max_sockets"));
}

int main(void) {
    require_root();
    return RUN_CASES(CASE(known_requests_are_counted_and_timed_over_tcp),
                     CASE(known_requests_are_counted_on_unix_streams_since_linux_6_3),
                     CASE(known_requests_on_a_connection_from_before_the_start_survive_a_reload),
                     CASE(known_call_that_hangs_counts_while_it_lasts_and_only_once),
                     CASE(a_server_that_hangs_behind_a_new_unix_stream_is_named),
                     CASE(a_time_out_after_a_broken_turn_is_counted_as_left_out),
                     CASE(one_long_reply_leaves_out_only_the_next_exchanges),
                     CASE(early_headers_streams_and_overlapping_requests_are_left_out),
                     CASE(a_handshake_of_the_shape_of_tls_is_no_request),
                     CASE(peers_are_bounded_and_both_families_have_the_same),
                     CASE(a_server_out_of_sight_is_named_by_its_address),
                     CASE(a_removed_workload_keeps_its_last_requests),
                     CASE(sockets_that_find_no_room_are_counted_and_logged));
}
