// 20 clients scrape through cgroup churn and reloads. With $SOAK_SECONDS it goes on for that long,
// beside 500 slow clients, and memory and descriptors must stay flat.
#include <poll.h>
#include <signal.h>

#include "base/file.h"
#include "support/credentials.h"
#include "support/exporter.h"

enum { CLIENTS = 20, SLOW_CLIENTS = 500, LIVE_CGROUPS = 20, QUICK_RELOADS = 12, WINDOWS = 5 };

typedef struct {
    CURL *handle;
    Buffer body;
    Arena arena;
    const Exposition *last;
    double faults_when_asked; // of the busy process
} Scraper;

typedef struct {
    Exporter *exporter;
    const Process *busy;
    double faults_at_start; // of the busy process, once the exporter was counting
    CURLM *multi;
    Scraper scrapers[CLIENTS];
    struct pollfd slow[SLOW_CLIENTS];
    long scrapes;
    long turns;
    long reloads;
    size_t window;
    double peak_bytes[WINDOWS];
    double peak_descriptors[WINDOWS];
} Run;

static const char *config_for(long reloads) {
    return TEXT(
        "{presets: [software], raw: %s, samplers: [{name: on_cpu, event: cpu-clock, frequency: "
        "997}, {name: f, event: page-faults, histogram: true}], "
        "collectors: {cpu: {read: rdpmc}, scheduler: {enabled: true}, requests: {enabled: true}, "
        "profile: {enabled: true, retention: 10s}, cgroup: {linger: 2s}}}",
        reloads % 2 ? "true" : "false");
}

static size_t append(char *bytes, size_t size, size_t count, void *buffer) {
    buffer_add(buffer, bytes, size * count);
    return size * count;
}

// By the kernel's own account: the fields minflt and majflt.
static double faults_of_process(const Process *process) {
    char stat[1024] = "";
    file_read_value(stat, sizeof stat, "/proc/%d/stat", process->pid);
    char *rest = strrchr(stat, ')');
    REQUIRE(rest);
    double faults = 0;
    for (int field = 2; field <= 12; field++) {
        const char *word = strsep(&rest, " ");
        REQUIRE(word);
        if (field == 10 || field == 12)
            faults += strtod(word, NULL);
    }
    return faults;
}

static void ask(Run *run, Scraper *scraper) {
    scraper->faults_when_asked = faults_of_process(run->busy);
    curl_multi_add_handle(run->multi, scraper->handle);
}

static void start_scraper(Run *run, Scraper *scraper) {
    CURL *handle = scraper->handle = http_client();
    curl_easy_setopt(handle, CURLOPT_URL, TEXT("%s/metrics", run->exporter->url));
    curl_easy_setopt(handle, CURLOPT_PROXY, "");
    curl_easy_setopt(handle, CURLOPT_USERPWD, "a:b");
    curl_easy_setopt(handle, CURLOPT_TIMEOUT, 60L);
    curl_easy_setopt(handle, CURLOPT_ACCEPT_ENCODING,
                     (scraper - run->scrapers) % 2 ? "gzip" : NULL);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, append);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, &scraper->body);
    curl_easy_setopt(handle, CURLOPT_PRIVATE, scraper);
    ask(run, scraper);
}

// Each scraper keeps only its last exposition, in an arena of its own.
static void check_scrape(Run *run, Scraper *scraper, CURLcode result) {
    long status = 0;
    curl_easy_getinfo(scraper->handle, CURLINFO_RESPONSE_CODE, &status);
    if (result != CURLE_OK || status != 200)
        FAIL_TEST("a scrape failed with %ld: %s", status, curl_easy_strerror(result));
    Arena own = {0};
    SWAP(own, test_arena);
    const Exposition *now = exposition_parse(TEXT("%s", buffer_string(&scraper->body)));
    assert_no_counter_fell(scraper->last ?: now, now);
    // Every fault up to the request is there, whatever was reloaded meanwhile, and none twice. One
    // may have been under way when counting began.
    assert_between(metric(now, "perf_cgroup_page_faults_total{cgroup='/busy'}"),
                   scraper->faults_when_asked - run->faults_at_start - 1,
                   faults_of_process(run->busy));
    double *bytes = &run->peak_bytes[run->window];
    double *descriptors = &run->peak_descriptors[run->window];
    *bytes = fmax(*bytes, metric(now, "process_resident_memory_bytes") +
                              metric(now, "perf_profile_memory_bytes{part='unwinder'}"));
    *descriptors = fmax(*descriptors, metric(now, "process_open_fds"));
    SWAP(own, test_arena);
    arena_free(&scraper->arena);
    scraper->arena = own;
    scraper->last = now;
    scraper->body.length = 0;
    run->scrapes++;
}

static void scrape_all(Run *run) {
    for (int done = 0, left = 0; done < CLIENTS;) {
        curl_multi_perform(run->multi, &left);
        for (CURLMsg *message; (message = curl_multi_info_read(run->multi, &left)); done++) {
            Scraper *scraper = NULL;
            curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &scraper);
            check_scrape(run, scraper, message->data.result);
            curl_multi_remove_handle(run->multi, scraper->handle);
            ask(run, scraper);
        }
        curl_multi_poll(run->multi, NULL, 0, 10, NULL);
    }
}

// A third say nothing, a third trickle a request, and a third never read their answer. These
// trickle too, or they would not notice being closed.
static void pester(Run *run) {
    static const char *const openings[] = {
        "", "GET /", "GET /metrics HTTP/1.1\r\nHost: x\r\nAuthorization: Basic YTpi\r\n\r\n"};
    poll(run->slow, SLOW_CLIENTS, 0);
    for (size_t i = 0; i < SLOW_CLIENTS; i++) {
        struct pollfd *slow = &run->slow[i];
        if (slow->fd >= 0 && !slow->revents) {
            send(slow->fd, "a", i % 3 != 0, MSG_NOSIGNAL);
            continue;
        }
        close_fd(&slow->fd);
        *slow = (struct pollfd){.fd = tcp_open(run->exporter->port, true), .events = POLLRDHUP};
        tcp_send(slow->fd, openings[i % 3]);
    }
}

static void end_run(void *data) {
    Run *run = data;
    for (Scraper *scraper = run->scrapers; scraper < run->scrapers + CLIENTS; scraper++) {
        arena_free(&scraper->arena);
        buffer_free(&scraper->body);
    }
    for (size_t i = 0; i < SLOW_CLIENTS; i++)
        close_fd(&run->slow[i].fd);
    curl_multi_cleanup(run->multi);
}

static bool all_see_raw_counts(const Run *run, bool wanted) {
    for (const Scraper *scraper = run->scrapers; scraper < run->scrapers + CLIENTS; scraper++)
        if (!scraper->last ||
            series_count(scraper->last, "perf_cgroup_page_faults_raw_total{cgroup='/busy'}") !=
                wanted)
            return false;
    return true;
}

static void take_turn(Run *run, bool reloads) {
    const char *cgroup = TEXT("/c%ld", run->turns++);
    cgroup_create(cgroup);
    WORK(cgroup, ANY_CPU, "faults", "100");
    if (run->turns > LIVE_CGROUPS)
        cgroup_remove(TEXT("/c%ld", run->turns - 1 - LIVE_CGROUPS));
    if (reloads) {
        scratch_file(strrchr(run->exporter->config_path, '/') + 1, config_for(++run->reloads));
        kill(run->exporter->process->pid, SIGHUP);
    }
    WAIT_UNTIL((scrape_all(run), all_see_raw_counts(run, run->reloads % 2)));
}

// The first window is for warming up.
static void soak(Run *run, double seconds) {
    for (run->window = 0; run->window < WINDOWS; run->window++) {
        uint64_t end_ns = monotonic_ns() + (uint64_t)(seconds / WINDOWS * 1e9);
        for (; monotonic_ns() < end_ns; usleep(50000)) {
            pester(run);
            take_turn(run, run->turns % 10 == 0);
        }
        print_message(
            "%ld scrapes and %ld cgroups so far; peaks of %.1f MiB and %.0f descriptors\n",
            run->scrapes, run->turns, run->peak_bytes[run->window] / (1 << 20),
            run->peak_descriptors[run->window]);
    }
    assert_between(run->peak_bytes[WINDOWS - 1], 1, 1.05 * run->peak_bytes[1]);
    assert_between(run->peak_descriptors[WINDOWS - 1], SLOW_CLIENTS,
                   1.05 * run->peak_descriptors[1]);
}

TEST(twenty_clients_scrape_through_churn_and_reloads) {
    static Run run;
    cgroup_create("/busy");
    run.busy = work_start("/busy", ANY_CPU, ARGS("pace", "5000"));
    WAIT_UNTIL(strstr(process_out(run.busy), "started")); // it has joined the cgroup
    run.exporter =
        EXPORTER(.config = config_for(0), .web = TEXT("basic_auth_users: {a: %s}", bcrypt("b", 4)));
    run.faults_at_start = faults_of_process(run.busy);
    run.multi = curl_multi_init();
    for (size_t i = 0; i < SLOW_CLIENTS; i++)
        run.slow[i].fd = -1;
    test_defer(end_run, &run);
    for (size_t i = 0; i < CLIENTS; i++)
        start_scraper(&run, &run.scrapers[i]);
    while (run.turns < 3L * QUICK_RELOADS)
        take_turn(&run, run.turns % 3 == 0);
    WAIT_UNTIL(count_occurrences(exporter_log(run.exporter), "reloaded the config") ==
               QUICK_RELOADS);
    const char *seconds = getenv("SOAK_SECONDS");
    if (seconds)
        soak(&run, strtod(seconds, NULL));
    assert_null(strstr(exporter_log(run.exporter), "level=error"));
}

int main(void) {
    require_root();
    return RUN_CASES(CASE(twenty_clients_scrape_through_churn_and_reloads));
}
