// What a workload's page concludes, from made-up histories of counters and of stacks.
#include "collectors/helper/frame.h"
#include "exporter/pages/assets.h"
#include "exporter/pages/change.h"
#include "exporter/pages/verdict.h"
#include "support/test.h"

enum { NOW_SECONDS = 10000 }; // on every clock

static const char *const family_names[KINDS] = {
    [KIND_CPU] = "perf_cgroup_cpu_clock_seconds",
    [KIND_WAITING] = "perf_cgroup_runqueue_wait_seconds",
    [KIND_THROTTLED] = "perf_cgroup_runqueue_throttled_seconds",
    [KIND_DELAY] = "perf_cgroup_runqueue_delay_seconds",
    [KIND_BLOCKED] = "perf_cgroup_blocked_seconds"};

typedef struct {
    Context context;
    Family *families[KINDS];
    Workloads workloads;
    Timeline timeline;
    Stacks stacks;
    Profiler profiler;
    ProfileInfo on_cpu;
    ProfileInfo off_cpu;
    PageSource source;
    Buffer html;
    Page page;
} MadeUpNode;

static MadeUpNode node;

static uint64_t ago_ns(double seconds) {
    return (uint64_t)((NOW_SECONDS - seconds) * 1e9);
}

static void close_node(UNUSED void *data) {
    if (!node.page.out)
        return;
    page_close(&node.page);
    buffer_free(&node.html);
    history_close(&node.profiler.history);
    timeline_close(&node.timeline);
    for (Kind kind = 0; kind < KINDS; kind++)
        if (node.families[kind])
            store_undeclare(&node.context.store, node.families[kind]);
    store_free(&node.context.store);
    node = (MadeUpNode){0};
}

static void add_profile(ProfileInfo *info, bool is_on_cpu) {
    static const EventStatus counting = {.state = STATE_COUNTING};
    *info = (ProfileInfo){.id = is_on_cpu ? 1 : 2,
                          .status = &counting,
                          .is_on_cpu = is_on_cpu,
                          .is_off_cpu = !is_on_cpu,
                          .unit = "nanoseconds"};
    TAILQ_INSERT_TAIL(&node.stacks.profiles, info, link);
}

// A node whose counters cover the last minute, and whose stacks cover `known_seconds`.
static void open_node(double known_seconds) {
    close_node(NULL);
    test_defer(close_node, NULL);
    store_init(&node.context.store);
    node.context.workloads = &node.workloads;
    for (WorkloadState state = 0; state < WORKLOAD_STATES; state++)
        TAILQ_INIT(&node.workloads.lists[state]);
    timeline_open(&node.timeline, ago_ns(60), (CpuTimes){0});

    node.profiler.stacks = &node.stacks;
    history_open(&node.profiler.history);
    node.profiler.history.max_bytes = SIZE_MAX;
    node.profiler.history.whole_since_ns = ago_ns(known_seconds);
    TAILQ_INIT(&node.stacks.profiles);
    add_profile(&node.on_cpu, true);
    add_profile(&node.off_cpu, false);

    node.source.may_see_stacks = true;
    node.source.stacks_refusal = "Not here.";
    node.page = (Page){
        .source = &node.source,
        .context = &node.context,
        .profiler = &node.profiler,
        .moment = {.timeline = &node.timeline, .now_ns = ago_ns(0), .unix_seconds = NOW_SECONDS},
        .kernel_now_ns = ago_ns(0),
        .parts = assets_find("workload.html"),
        .out = &node.html};
}

static void keep(UNUSED Subject *subject) {
}

static void free_labels(void *labels) {
    free(labels);
}

// `unit` may be NULL.
static Workload *add_workload(const char *path, const char *unit) {
    Workload *workload = arena_alloc(&test_arena, sizeof *workload + strlen(path) + 1);
    Labels *labels = labels_new(LABELS({"cgroup", path}, {"unit", unit}));
    REQUIRE(workload && labels);
    test_defer(free_labels, labels);
    memcpy(workload->path, path, strlen(path) + 1);
    workload->subject = (Subject){.labels = labels, .is_served = true, .on_empty = keep};
    workload->state = WORKLOAD_LIVE;
    TAILQ_INSERT_TAIL(&node.workloads.lists[WORKLOAD_LIVE], workload, link);
    return workload;
}

// A series that has grown by so many seconds a second for a minute. With NAN it isn't measured.
static void add_rate(Workload *workload, Kind kind, LabelList labels, double rate) {
    static FamilySpec specs[KINDS];
    Store *store = &node.context.store;
    if (isnan(rate))
        return;
    if (!node.families[kind]) {
        specs[kind] = (FamilySpec){.name = family_names[kind], .type = METRIC_COUNTER, .help = ""};
        REQUIRE((node.families[kind] = store_declare(store, &specs[kind])));
        store_export(node.families[kind], &specs[kind], 1);
    }
    Series *series =
        store_hold(store, node.families[kind], &workload->subject, labels, NOW_SECONDS - 60);
    REQUIRE(series);
    series_add(series, 60 * rate, 1);
    node.page.moment.families = families_find(store);
}

static void add_culprit(Workload *victim, const char *culprit, double rate) {
    add_rate(victim, KIND_DELAY, LABELS({"by", "workload"}, {"culprit", culprit}), rate);
}

// Samples of one stack, evenly spread over a time.
typedef struct {
    const char *stack;   // the innermost first, with spaces between; k: is the kernel, c: is libc
    double from_seconds; // ago
    double until_seconds;
    double rate;    // seconds a second
    int per_second; // 100 unless given
    uint32_t pid;
    const char *comm;
} Samples;

static const Frame *make_frame(const char *name) {
    CLEANUP(buffer_free) Buffer bytes = {0};
    frame_write(&bytes, &(Frame){.is_kernel = text_after(name, "k:") != NULL}, name,
                text_after(name, "c:") ? "/lib/libc.so.6" : "/bin/app", "");
    Frame *frame = arena_alloc(&test_arena, bytes.length);
    REQUIRE(frame && !bytes.failed);
    return memcpy(frame, bytes.data, bytes.length);
}

static void add_samples(const Workload *workload, const ProfileInfo *info, Samples samples) {
    Unwound unwound = {.is_complete = true};
    char *rest = (char *)TEXT("%s", samples.stack);
    while (rest)
        unwound.frames[unwound.count++] = make_frame(strsep(&rest, " "));
    int per_second = samples.per_second ?: 100;
    SampleFacts facts = {.profile_id = info->id,
                         .weight = (uint64_t)llround(1e9 * samples.rate / per_second),
                         .pid = samples.pid,
                         .workload = workload};
    snprintf(facts.comm, sizeof facts.comm, "%s", samples.comm ?: "app");
    long count = lround((samples.from_seconds - samples.until_seconds) * per_second);
    for (long i = 0; i < count; i++) {
        facts.time_ns = ago_ns(samples.from_seconds - ((double)i + 0.5) / per_second);
        history_add_sample(&node.profiler.history, &facts, &unwound);
    }
}

// PART:NAME:DETAIL=AMOUNT for each, with the amounts in that unit.
static const char *describe(Ranking ranking, double unit) {
    const char *text = "";
    FOR_EACH (one, ranking)
        text = TEXT("%s%s%s:%s:%s=%g", text, text[0] ? " " : "", one->part, one->name, one->detail,
                    one->amount / unit);
    return text;
}

// Its level, and then its sentences without their markup.
static const char *verdict_of(const Workload *workload) {
    Findings findings = findings_gather(&node.page, workload);
    verdict_add(&node.page, &findings);
    REQUIRE(!node.html.failed && !node.page.arena.failed);
    const char *html = strstr(buffer_string(&node.html), "class=\"") + strlen("class=\"");
    const char *text = TEXT("%.*s:", (int)strcspn(html, "\""), html);
    for (html = strchr(html, '<'); *html;) {
        int plain = (int)strcspn(html, "<&");
        const char *gap = text_after(html, "<p>") || text_after(html, "&#32;") ? " " : "";
        text = TEXT("%s%.*s%s", text, plain, html, gap);
        html += plain > 0 ? (size_t)plain : strcspn(html, ">;") + 1;
    }
    return text;
}

#define CALM                                                                                       \
    "calm: Nothing stands out: it loses little or no time to neighbours, its CPU limit, the "      \
    "disk, memory or the kernel's locks."

TEST(a_loss_stands_out_by_its_size_and_beside_the_cpu_time) {
    static const struct {
        double cpus, waiting, throttled, lock, sleep, steal;
        const char *verdict;
    } rows[] = {
        {.cpus = 1, .verdict = CALM " It uses 1.00 CPUs."},
        {.sleep = 1, .verdict = CALM " It uses 0 CPUs, and its threads sleep."},
        {.cpus = 0.06, .sleep = 1, .verdict = CALM " It uses 0.06 CPUs."},
        {.cpus = 0.1, .throttled = 0.049, .verdict = CALM " It uses 0.10 CPUs."},
        {.cpus = 0.1,
         .throttled = 0.051,
         .verdict =
             "high: Its own CPU limit holds it back for 0.05 s a second. It uses 0.10 CPUs."},
        {.cpus = 8, .waiting = 0.79, .verdict = CALM " It uses 8.00 CPUs."},
        {.cpus = 8,
         .waiting = 0.81,
         .verdict = "high: It waits 0.81 s a second for a CPU, 100% of it behind unnamed "
                    "workloads. It uses 8.00 CPUs."},
        {.cpus = 1,
         .throttled = 0.2,
         .lock = 0.5,
         .sleep = 9,
         .verdict =
             "high: It is blocked for 0.50 s a second, 100% of it on a file lock or a lock of the "
             "kernel. Its own CPU limit holds it back for 0.20 s a second. It uses 1.00 CPUs."},
        {.cpus = 1, .steal = 0.09, .verdict = CALM " It uses 1.00 CPUs."},
        {.cpus = 1,
         .steal = 0.11,
         .verdict = "high: The hypervisor steals 11% of the time in which this node's CPUs have "
                    "work. It uses 1.00 CPUs."},
        {.steal = 0.9, .verdict = CALM " It uses 0 CPUs."},
        {.cpus = NAN, .verdict = CALM},
        {.cpus = 1,
         .lock = NAN,
         .sleep = NAN,
         .verdict = "unknown: It uses 1.00 CPUs. Whether it is blocked isn't measured: set "
                    "collectors.scheduler.blocked: true."},
        {.cpus = 1,
         .waiting = NAN,
         .throttled = NAN,
         .lock = NAN,
         .sleep = NAN,
         .verdict = "unknown: It uses 1.00 CPUs. Whether it waits isn't measured: that takes "
                    "--collector.scheduler."},
    };
    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        open_node(60);
        Workload *workload = add_workload("/a", NULL);
        add_rate(workload, KIND_CPU, NO_LABELS, rows[i].cpus);
        add_rate(workload, KIND_WAITING, NO_LABELS, rows[i].waiting);
        add_rate(workload, KIND_THROTTLED, NO_LABELS, rows[i].throttled);
        add_rate(workload, KIND_BLOCKED, LABELS({"reason", "lock"}), rows[i].lock);
        add_rate(workload, KIND_BLOCKED, LABELS({"reason", "sleep"}), rows[i].sleep);
        node.page.moment.times = (CpuTimes){.busy_seconds = 60 * (1 - rows[i].steal),
                                            .stolen_seconds = 60 * rows[i].steal};
        assert_string_equal(verdict_of(workload), rows[i].verdict);
    }
}

TEST(culprits_add_up_to_the_wait_and_link_to_the_one_workload_of_their_name) {
    open_node(60);
    Workload *web = add_workload("/web", NULL);
    Workload *batch = add_workload("/batch.service", "batch.service");
    add_workload("/a/twin.service", "twin.service");
    add_workload("/b/twin.service", "twin.service");
    add_rate(web, KIND_WAITING, NO_LABELS, 1);
    add_rate(batch, KIND_WAITING, NO_LABELS, 0);
    add_culprit(web, "twin.service", 0.3);
    add_culprit(web, "batch.service", 0.4);
    add_culprit(web, "gone.service", 0.04);
    add_culprit(web, OTHER_LABEL, 0.01);
    add_culprit(web, "harmless.service", 0);
    add_rate(web, KIND_DELAY, LABELS({"by", "self"}), 0.2);
    assert_string_equal(
        describe(findings_gather(&node.page, web).culprits, 1),
        "by-workload:batch.service:/batch.service=0.4 by-name:twin.service:/b/twin.service=0.3 "
        "by-self::=0.2 by-others::=0.06 by-name:gone.service:=0.04");
    assert_string_equal(describe(findings_gather(&node.page, batch).victims, 1),
                        "by-workload:/web:/web=0.4");
    assert_string_equal(describe(findings_gather(&node.page, batch).culprits, 1), "");
    assert_contains(verdict_of(web),
                    "40% of it behind batch.service, and 30% behind twin.service.");
}

TEST(processes_go_by_pid_until_there_are_too_many) {
    for (uint32_t jobs = MAX_ROWS - 1; jobs <= MAX_ROWS; jobs++) {
        open_node(60);
        Workload *cron = add_workload("/cron", NULL);
        add_rate(cron, KIND_CPU, NO_LABELS, 1);
        add_samples(
            cron, &node.on_cpu,
            (Samples){.stack = "too_old", .from_seconds = 62, .until_seconds = 61, .rate = 1});
        add_samples(
            cron, &node.on_cpu,
            (Samples){.stack = "serve", .from_seconds = 9, .rate = 1, .pid = 7, .comm = "worker"});
        add_samples(
            cron, &node.on_cpu,
            (Samples){
                .stack = "serve main", .from_seconds = 3, .rate = 1, .pid = 7, .comm = "main"});
        for (uint32_t pid = 100; pid < 100 + jobs; pid++)
            add_samples(
                cron, &node.on_cpu,
                (Samples){
                    .stack = "pack main", .from_seconds = 1, .rate = 1, .pid = pid, .comm = "job"});
        Findings findings = findings_gather(&node.page, cron);
        assert_string_equal(describe(findings.functions, 1e9),
                            TEXT("function:serve:=12 function:pack:=%u", jobs));
        if (jobs < MAX_ROWS) {
            assert_int_equal(findings.processes.count, MAX_ROWS);
            assert_true(text_after(describe(findings.processes, 1e9),
                                   "process:worker:7=12 process:job:10"));
            assert_contains(verdict_of(cron), "It uses 1.00 CPUs, 57% of that in serve.");
        } else {
            assert_string_equal(describe(findings.processes, 1e9),
                                "process:worker:7=12 namesakes:job:10=10");
        }
        node.source.may_see_stacks = false;
        assert_int_equal(findings_gather(&node.page, cron).samples, 0);
    }
}

// With 30 s of stacks, the windows are the oldest and the newest 10 s.
#define BEFORE(frames, ...)                                                                        \
    { .stack = (frames), .from_seconds = 30, .until_seconds = 20, .rate = __VA_ARGS__ }
#define NOW(frames, ...)                                                                           \
    { .stack = (frames), .from_seconds = 10, .rate = __VA_ARGS__ }
#define ALWAYS(frames, ...)                                                                        \
    { .stack = (frames), .from_seconds = 30, .rate = __VA_ARGS__ }

TEST(the_function_that_grew_is_named_and_not_the_largest) {
    static const struct {
        const char *story;
        bool is_sleep;
        Samples samples[4];
        const char *grown; // FUNCTION BEFORE NOW
    } rows[] = {
        {.story = "steady", .samples = {ALWAYS("hot main", 4)}},
        {.story = "new beside a larger",
         .samples = {ALWAYS("hot main", 4), NOW("new main", 1)},
         .grown = "new 0 1"},
        {.story = "the innermost", .samples = {NOW("leaf caller main", 1)}, .grown = "leaf 0 1"},
        {.story = "spread over callees",
         .samples = {NOW("a all main", 0.4), NOW("b all main", 0.3), NOW("c all main", 0.3)},
         .grown = "all 0 1"},
        {.story = "a callee has most",
         .samples = {NOW("a all", 0.8), NOW("b all", 0.2)},
         .grown = "a 0 0.8"},
        {.story = "recursion", .samples = {NOW("walk walk walk", 1)}, .grown = "walk 0 1"},
        {.story = "under four times", .samples = {BEFORE("f", 0.26), NOW("f", 1)}},
        {.story = "over four times",
         .samples = {BEFORE("f", 0.24), NOW("f", 1)},
         .grown = "f 0.24 1"},
        {.story = "too little CPU", .samples = {NOW("f", 0.049)}},
        {.story = "enough CPU", .samples = {NOW("f", 0.051)}, .grown = "f 0 0.051"},
        {.story = "too few samples", .samples = {NOW("f", 1, .per_second = 2)}},
        {.story = "enough samples", .samples = {NOW("f", 1, .per_second = 3)}, .grown = "f 0 1"},
        {.story = "over by now",
         .samples = {{.stack = "f", .from_seconds = 20, .until_seconds = 10, .rate = 1}}},
        {.story = "no name", .samples = {NOW("[jit] app+0x10 run", 1)}, .grown = "run 0 1"},
        {.story = "too little sleep", .is_sleep = true, .samples = {NOW("f", 0.19)}},
        {.story = "enough sleep",
         .is_sleep = true,
         .samples = {NOW("f", 0.21)},
         .grown = "f 0 0.21"},
        {.story = "idle threads sleep more",
         .is_sleep = true,
         .samples = {ALWAYS("k:schedule c:poll idle", 5), NOW("k:schedule c:read query", 1)},
         .grown = "query 0 1"},
        {.story = "long sleeps end", .is_sleep = true, .samples = {NOW("f", 9, .per_second = 3)}},
    };
    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        open_node(30);
        Workload *workload = add_workload("/a", NULL);
        const ProfileInfo *info = rows[i].is_sleep ? &node.off_cpu : &node.on_cpu;
        for (const Samples *samples = rows[i].samples; samples->stack; samples++)
            add_samples(workload, info, *samples);
        GrownFunction found = change_find(&node.page, workload, info);
        const char *grown =
            found.function ? TEXT("%s %g %g", found.function, found.before, found.now) : NULL;
        if (!text_equal(grown, rows[i].grown))
            FAIL_TEST("%s: %s, not %s", rows[i].story, grown ?: "none", rows[i].grown ?: "none");
    }
}

TEST(growth_is_judged_over_what_is_known_of_the_workload) {
    static const struct {
        double known_seconds, age_seconds, ago_seconds; // 0 ago: too early to tell
    } rows[] = {{.known_seconds = 14, .age_seconds = 900},
                {.known_seconds = 900, .age_seconds = 14},
                {.known_seconds = 15, .age_seconds = 900, .ago_seconds = 10},
                {.known_seconds = 900, .age_seconds = 30, .ago_seconds = 20},
                {.known_seconds = 900, .age_seconds = 900, .ago_seconds = 840}};
    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        open_node(rows[i].known_seconds);
        Workload *workload = add_workload("/a", NULL);
        workload->since_ns = ago_ns(rows[i].age_seconds);
        add_samples(workload, &node.on_cpu, (Samples){.stack = "f", .from_seconds = 4, .rate = 1});
        assert_exactly(change_find(&node.page, workload, &node.on_cpu).ago_seconds,
                       rows[i].ago_seconds);
        workload->state = WORKLOAD_LINGERING;
        assert_null(change_find(&node.page, workload, &node.on_cpu).function);
    }
}

TEST(an_idle_thread_that_was_found_late_is_no_growth) {
    open_node(30);
    Workload *workload = add_workload("/a", NULL);
    add_samples(workload, &node.off_cpu, (Samples){.stack = "idle", .from_seconds = 20, .rate = 1});
    assert_string_equal(change_find(&node.page, workload, &node.off_cpu).function, "idle");
    node.off_cpu.warm_ns = ago_ns(18);
    assert_null(change_find(&node.page, workload, &node.off_cpu).function);
}

TEST(a_workload_that_has_changed_is_not_called_calm) {
    open_node(30);
    Workload *workload = add_workload("/a", NULL);
    add_rate(workload, KIND_WAITING, NO_LABELS, 0);
    add_rate(workload, KIND_BLOCKED, LABELS({"reason", "sleep"}), 1);
    add_samples(workload, &node.on_cpu, (Samples)NOW("parse", 0.5));
    add_samples(workload, &node.off_cpu, (Samples)NOW("query", 1));
    add_samples(add_workload("/neighbour", NULL), &node.on_cpu, (Samples)NOW("other", 2));
    assert_string_equal(
        verdict_of(workload),
        "unknown: It runs more in parse and what that calls: about 0.50 CPUs, up from 0 some 20 s "
        "ago. It sleeps more in query: about 1.00 s a second, up from 0 some 20 s ago.");
}

int main(void) {
    return RUN_CASES(CASE(a_loss_stands_out_by_its_size_and_beside_the_cpu_time),
                     CASE(culprits_add_up_to_the_wait_and_link_to_the_one_workload_of_their_name),
                     CASE(processes_go_by_pid_until_there_are_too_many),
                     CASE(the_function_that_grew_is_named_and_not_the_largest),
                     CASE(growth_is_judged_over_what_is_known_of_the_workload),
                     CASE(an_idle_thread_that_was_found_late_is_no_growth),
                     CASE(a_workload_that_has_changed_is_not_called_calm));
}
