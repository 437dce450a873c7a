// What the diagnosis concludes from made-up histories. Each story is told with several seeds.
#include "support/made_up.h"
#include "support/test.h"

enum { SEEDS = 5 };

#define SERVE "main;serve;"
#define IDLE(threads, rate)                                                                        \
    { SERVE "wait_for_request;libc:recv", threads, "network", rate }
#define WORK(function, cpus)                                                                       \
    { .stack = SERVE "handle;" function, cpus }
#define POOL "libc:start_thread;worker;"
#define JOBLESS(threads, rate)                                                                     \
    { POOL "take_job;libc:pthread_cond_wait", threads, "futex", rate }
#define LOCKED(threads, rate)                                                                      \
    { POOL "update;libc:pthread_mutex_lock", threads, "futex", rate }
#define PG "main;PostmasterMain;postgres+0x1;"
#define PG_IDLE(threads, rate)                                                                     \
    {                                                                                              \
        PG "PostgresMain;pq_getbyte;secure_read;WaitEventSetWait;libc:epoll_wait", threads,        \
            "poll", rate                                                                           \
    }
#define PG_RUN PG "PostgresMain;PortalRun;standard_ExecutorRun;"
#define PG_AUX(stack)                                                                              \
    {                                                                                              \
        PG "AuxiliaryProcessMain;CheckpointerMain;" stack                                          \
           "WaitLatch;WaitEventSetWait;libc:epoll_wait",                                           \
            1, "poll", 0                                                                           \
    }
#define PYTHON "Py_RunMain;_PyEval_EvalFrameDefault;"
#define LOAD(...)                                                                                  \
    {                                                                                              \
        .activities = { __VA_ARGS__ }                                                              \
    }

// A minute of one load, and then another.
typedef struct {
    const char *name;
    Load before;
    Load after;
    const char *finding; // the first, as "CAUSE FUNCTION"; NULL if there must never be one
    const char *words;   // a part of what is said in the end, or NULL
} Story;

static const char *first_finding(const MadeUpNode *node, const Track *track) {
    const Answer *answer = node_answer(node, track, 0);
    if (answer->findings.count == 0)
        return NULL;
    const Finding *finding = answer->findings.items[0];
    const char *name = finding->culprit ?: finding->function;
    return TEXT("%s%s%s", cause_names[finding->cause], name ? " " : "", name ?: "");
}

static void tell(const Story *story, uint64_t seed) {
    MadeUpNode *node = node_open(seed);
    Track *track = node_add(node, "/service", NO_LABELS);
    node_run(node, track, &story->before, 60);
    const char *first = NULL;
    for (int seconds = 0; seconds < 90; seconds += 5) {
        node_run(node, track, &story->after, 5);
        first = first ?: first_finding(node, track);
    }
    const char *words = node_words(node, track);
    if (!text_equal(first, story->finding) || !text_equal(first_finding(node, track), first))
        FAIL_TEST("%s: %s at first, not %s; now:\n%s", story->name, first ?: "none",
                  story->finding ?: "none", words);
    if (story->words && !strstr(words, story->words))
        FAIL_TEST("%s: '%s' is not in:\n%s", story->name, story->words, words);
}

#define TELL_ALL(stories)                                                                          \
    for (size_t i = 0; i < ARRAY_SIZE(stories) * SEEDS; i++)                                       \
    tell(&(stories)[i / SEEDS], i + 1)

static const Story grown_functions[] = {
    {.name = "a share goes from 30% to 95%, with no sleep at all",
     LOAD(WORK("parse", 0.3), WORK("render", 0.7)),
     LOAD(WORK("parse", 0.95), WORK("render", 0.05)),
     "function parse"},
    {.name = "one of three takes 20 times as long",
     LOAD(IDLE(1, 100), WORK("parse", 0.02), WORK("render", 0.02), WORK("log", 0.01)),
     LOAD(IDLE(0.6, 100), WORK("parse;libc:memmove", 0.4), WORK("render", 0.02), WORK("log", 0.01)),
     "function parse",
     "parse takes more CPU for the same work: 0."},
    {.name = "the only one does, and the baseline has hardly a sample",
     LOAD(IDLE(1, 50), WORK("parse", 0.005)),
     LOAD(IDLE(0.9, 50), WORK("parse", 0.1)),
     "function parse"},
    {.name = "its runtime's timer wakes more often when it is busy",
     LOAD(IDLE(1, 300), WORK("parse", 0.03), {POOL "monitor;libc:nanosleep", 1, "sleep", 150}),
     LOAD(IDLE(0.6, 300), WORK("parse", 0.4), {POOL "monitor;libc:nanosleep", 1, "sleep", 2000}),
     "function parse"},
    {.name = "the garbage that it makes is collected elsewhere",
     LOAD(IDLE(1, 100), WORK("parse", 0.005), WORK("log", 0.01)),
     LOAD(IDLE(0.6, 150), WORK("parse", 0.32), WORK("log", 0.01), {.stack = POOL "sweep", 0.07}),
     "function parse"},
    {.name = "it saturates its thread",
     LOAD(IDLE(0.9, 100), WORK("parse", 0.09), WORK("log", 0.01)),
     LOAD(IDLE(0, 0), WORK("parse", 0.995), WORK("log", 0.005)),
     "function parse",
     "check that requests haven't just risen"},
    {.name = "a release adds a function, as traffic doubles",
     LOAD(IDLE(1, 100), WORK("parse", 0.05)),
     LOAD(IDLE(0.3, 200), WORK("parse", 0.1), WORK("validate;match", 0.6)),
     "function match"},
    {.name = "a lost index, with parallel workers",
     LOAD(PG_IDLE(8, 100), {.stack = PG_RUN "ExecScan;btgettuple", 0.005},
          {.stack = PG "PostgresMain;pg_plan_query", 0.025}),
     LOAD(PG_IDLE(7, 300), {.stack = PG_RUN "ExecScan;postgres+0x2", 0.3},
          {.stack = PG_RUN "ExecScan;heapgetpage", 0.2},
          {.stack = PG "ParallelWorkerMain;ExecScan;postgres+0x2", 0.3},
          {.stack = PG "ParallelWorkerMain;ExecScan;heapgetpage", 0.2},
          {.stack = PG "libc:fork", 0.3}, {.stack = PG "PostgresMain;pg_plan_query", 0.025}),
     "function ExecScan"},
    {.name = "an interpreter gets no name",
     LOAD({PYTHON "sock_recv;libc:recv", 1, "network", 100},
          {.stack = PYTHON "PyObject_Call;_PyEval_EvalFrameDefault", 0.03}),
     LOAD({PYTHON "sock_recv;libc:recv", 0.4, "network", 100},
          {.stack = PYTHON "PyObject_Call;_PyEval_EvalFrameDefault", 0.4},
          {.stack = PYTHON "PyObject_Call;_PyEval_EvalFrameDefault;PyNumber_Add", 0.2}),
     "function",
     "Code whose functions have no names"},
    {.name = "it then waits behind its own threads",
     LOAD(IDLE(8, 100), WORK("parse", 0.05), WORK("log", 0.05)),
     {.activities = {IDLE(3, 100), WORK("parse", 1.9), WORK("log", 0.05)}, .behind_self = 3},
     "function parse",
     "So its threads wait 3.00 s a second"},
    {.name = "it then meets its limit",
     LOAD(IDLE(1, 100), WORK("parse", 0.05), WORK("log", 0.05)),
     {.activities = {WORK("parse", 0.45), WORK("log", 0.03)}, .throttled = 0.5},
     "function parse"},
    {.name = "it holds a mutex meanwhile",
     LOAD(JOBLESS(8, 100), {.stack = POOL "update;index", 0.05}, {.stack = POOL "log", 0.05}),
     LOAD(LOCKED(7, 90), {.stack = POOL "update;index", 0.95}, {.stack = POOL "log", 0.04}),
     "function index"},
};

TEST(the_most_specific_function_that_costs_more_for_the_same_work_is_named) {
    TELL_ALL(grown_functions);
}

#define PY_THREAD "libc:start_thread;thread_run;py:Thread.run;"
#define PY(stack, cpus)                                                                            \
    { PY_THREAD "py:serve;py:handle;" stack, cpus, NULL, 0 }
#define PY_IDLE(threads, rate)                                                                     \
    { PY_THREAD "py:serve;py:read;sock_recv;libc:recv", threads, "network", rate }
#define PY_GIL(threads, rate)                                                                      \
    {                                                                                              \
        PY_THREAD "py:serve;py:read;py:[gil];take_gil;libc:pthread_cond_timedwait", threads,       \
            "futex", rate                                                                          \
    }

#define JAVA_HANDLER                                                                               \
    "libc:start_thread;JavaThread::run;py:java.lang.Thread.run;py:Shop$$Lambda.run;py:Shop."       \
    "handle;"
#define JAVA_PARK                                                                                  \
    "py:java.util.concurrent.locks.AbstractQueuedSynchronizer.acquire;"                            \
    "py:java.util.concurrent.locks.LockSupport.park;py:jdk.internal.misc.Unsafe.park;"             \
    "Unsafe_Park;Parker::park;libc:pthread_cond_wait"
#define JAVA_IDLE(threads, rate)                                                                   \
    { JAVA_HANDLER "py:sun.nio.ch.Net.poll;libc:poll", threads, "poll", rate }

static const Story runtimes[] = {
    {.name = "the program's method is named, and not that of Java's library",
     LOAD(JAVA_IDLE(4, 100), {.stack = JAVA_HANDLER "py:Shop.find;py:java.util.HashMap.get", 0.02},
          {.stack = JAVA_HANDLER "py:Shop.render", 0.05}),
     LOAD(JAVA_IDLE(3.5, 100), {.stack = JAVA_HANDLER "py:Shop.find;py:java.util.HashMap.get", 0.4},
          {.stack = JAVA_HANDLER "py:Shop.render", 0.05}),
     "function Shop.find"},
    {.name = "threads that never did any work hang in a lock of Java's library",
     LOAD(JAVA_IDLE(4, 100), {.stack = JAVA_HANDLER "py:Shop.render", 0.05}),
     LOAD(JAVA_IDLE(4, 100), {.stack = JAVA_HANDLER "py:Shop.render", 0.05},
          {JAVA_HANDLER "py:Shop.pay;py:java.util.concurrent.locks.ReentrantLock.lock;" JAVA_PARK,
           4, "futex", 0}),
     "stuck Shop.pay"},
    {.name = "the language's function is named, and not the native code below it",
     LOAD(PY_IDLE(4, 100), PY("py:parse;sre_match", 0.02), PY("py:render", 0.05)),
     LOAD(PY_IDLE(3.5, 100), PY("py:parse;sre_match", 0.4), PY("py:render", 0.05)),
     "function parse"},
    {.name = "the collector runs ten times as often",
     LOAD(PY_IDLE(4, 100), PY("py:parse;py:[gc];gc_collect_main", 0.03), PY("py:render", 0.1)),
     LOAD(PY_IDLE(3.5, 100), PY("py:parse;py:[gc];gc_collect_main", 0.3), PY("py:render", 0.1)),
     "gc parse",
     "Its garbage collector takes 0."},
    {.name = "it keeps its share of five times the traffic",
     LOAD(PY_IDLE(4, 100), PY("py:parse;py:[gc]", 0.04), PY("py:render", 0.12)),
     LOAD(PY_IDLE(3, 500), PY("py:parse;py:[gc]", 0.2), PY("py:render", 0.6)),
     NULL},
    {.name = "threads wait for the GIL behind the collector",
     LOAD(PY_IDLE(4, 100), PY("py:parse;py:[gc]", 0.03), PY("py:render", 0.1)),
     LOAD(PY_IDLE(1, 100), PY_GIL(2, 100), PY("py:parse;py:[gc]", 0.8), PY("py:render", 0.1)),
     "gc parse"},
    {.name = "a thread hogs the GIL, beside a busier one that has released it",
     LOAD(PY_IDLE(4, 100), PY("py:render", 0.1),
          {.stack = PY_THREAD "py:zip;py:[gil released];deflate", 1}),
     LOAD(PY_IDLE(1, 100), PY_GIL(3, 400), PY("py:render", 0.1),
          {.stack = PY_THREAD "py:zip;py:[gil released];deflate", 1},
          {.stack = PY_THREAD "py:reindex;PyNumber_Add", 0.85}),
     "gil reindex",
     "s a second for the GIL, up from 0. reindex holds it for"},
    {.name = "they wait for it while its holder hardly runs",
     LOAD(PY_IDLE(4, 100), PY("py:render", 0.1)),
     LOAD(PY_IDLE(3, 100), PY_GIL(1, 100), PY("py:render", 0.1)),
     NULL},
};

TEST(a_runtimes_collector_and_lock_are_causes_of_their_own) {
    TELL_ALL(runtimes);
}

static const Story same_functions[] = {
    {.name = "the same mix at 7 times the traffic",
     LOAD(IDLE(1, 100), WORK("parse", 0.06), WORK("render", 0.04)),
     LOAD(IDLE(0.3, 700), WORK("parse", 0.42), WORK("render", 0.28)),
     NULL,
     "more work, at the same cost for each"},
    {.name = "7 times the requests at each wake-up",
     LOAD(IDLE(1, 100), WORK("parse", 0.06), WORK("render", 0.04)),
     LOAD(IDLE(0.3, 100), WORK("parse", 0.42), WORK("render", 0.28)),
     NULL,
     "no one function explains that"},
    {.name = "one function, nearly saturated by requests that come at random",
     LOAD(IDLE(0.86, 86), WORK("parse", 0.14)),
     LOAD(IDLE(0.16, 96), WORK("parse", 0.84))},
    {.name = "traffic rises beside steady work and timers",
     LOAD(IDLE(1, 100), WORK("parse", 0.05), {POOL "tick;libc:nanosleep", 0.9, "sleep", 100},
          {.stack = POOL "tick", 0.1}),
     LOAD(IDLE(0.6, 700), WORK("parse", 0.35), {POOL "tick;libc:nanosleep", 0.9, "sleep", 100},
          {.stack = POOL "tick", 0.1})},
    {.name = "traffic falls beside steady work",
     LOAD(IDLE(0.3, 700), WORK("parse", 0.7), {.stack = POOL "tick", 0.2}),
     LOAD(IDLE(1, 10), WORK("parse", 0.01), {.stack = POOL "tick", 0.2}),
     NULL,
     "down from 700"},
    {.name = "it has loaded, and serves",
     LOAD({.stack = "main;load", 1}),
     LOAD(IDLE(0.7, 100), WORK("parse", 0.3)),
     NULL,
     "Nothing stands out"},
    {.name = "a batch job goes on to its next step",
     LOAD({.stack = "main;load", 1}),
     LOAD({.stack = "main;compress", 1})},
    {.name = "generated code gets its names",
     LOAD(IDLE(0.5, 100), {.stack = SERVE "[jit];[jit]", 0.5}),
     LOAD(IDLE(0.5, 100), {.stack = SERVE "jit:Server.run;jit:Parser.parse", 0.48},
          {.stack = SERVE "[jit];[jit]", 0.02})},
    {.name = "a job starts in the background",
     LOAD(IDLE(1, 100), WORK("parse", 0.1)),
     LOAD(IDLE(1, 100), WORK("parse", 0.1), {.stack = "libc:start_thread;compact", 0.6}),
     NULL,
     "can't be compared"},
};

TEST(other_traffic_and_other_work_are_no_slower_function) {
    TELL_ALL(same_functions);
}

static const Story stuck_threads[] = {
    {.name = "a mutex is never released",
     LOAD(JOBLESS(3.8, 200), {.stack = POOL "update", 0.2}),
     LOAD(LOCKED(4, 0)),
     "stuck update",
     "wait for a mutex for 4.00 s a second, up from 0."},
    {.name = "likewise in a pool that was never idle",
     LOAD({.stack = POOL "update", 2}),
     LOAD(LOCKED(2, 0)),
     "stuck update"},
    {.name = "it hung before the exporter started",
     LOAD(LOCKED(4, 0)),
     LOAD(LOCKED(4, 0)),
     "stuck update",
     "at least"},
    {.name = "a table's lock",
     LOAD(PG_IDLE(8, 100), PG_AUX(""), {.stack = PG_RUN "ExecScan", 0.03}),
     LOAD(PG_AUX("CheckPointGuts;BufferSync;CheckpointWriteDelay;"),
          {PG "PostgresMain;parse_analyze;table_open;LockAcquire;ProcSleep;WaitLatch;"
              "WaitEventSetWait;libc:epoll_wait",
           8, "poll", 0}),
     "stuck ProcSleep"},
    {.name = "a server answers 20 times as slowly",
     LOAD(JOBLESS(3.8, 100), {POOL "handle;ask;libc:recv", 0.15, "network", 100},
          {.stack = POOL "handle", 0.05}),
     LOAD(JOBLESS(0.95, 100), {POOL "handle;ask;libc:recv", 3, "network", 100},
          {.stack = POOL "handle", 0.05}),
     "stuck ask"},
    {.name = "it does, and the clients wait for their answers",
     LOAD(IDLE(3.8, 100), {SERVE "handle;ask;libc:recv", 0.15, "network", 100},
          WORK("parse", 0.05)),
     LOAD(IDLE(0.3, 10), {SERVE "handle;ask;libc:recv", 3.7, "network", 10}, WORK("parse", 0.005)),
     "stuck ask"},
    {.name = "a pool of connections has run dry",
     LOAD(IDLE(8, 100), WORK("parse", 0.05)),
     LOAD({SERVE "handle;borrow;libc:pthread_cond_wait", 8, "futex", 0}),
     "stuck borrow"},
    {.name = "a release sleeps in each request",
     LOAD(IDLE(1, 100), WORK("parse", 0.05)),
     LOAD(IDLE(0.45, 100), {SERVE "handle;retry;libc:nanosleep", 0.5, "sleep", 100},
          WORK("parse", 0.05)),
     "stuck retry"},
    {.name = "it is stopped",
     LOAD(IDLE(1, 100), WORK("parse", 0.05)),
     LOAD({SERVE "wait_for_request;libc:recv;kernel:get_signal;kernel:schedule", 1, "other", 0}),
     "stuck",
     "stopped by a signal"},
};

TEST(threads_that_leave_their_idle_place_for_a_new_one_are_stuck) {
    TELL_ALL(stuck_threads);
}

static const Story idle_threads[] = {
    {.name = "a pool that was never idle goes quiet",
     LOAD({.stack = POOL "update", 2}),
     LOAD(JOBLESS(2, 0))},
    {.name = "one that mostly waited for a server does",
     LOAD(JOBLESS(0.2, 10), {POOL "handle;ask;libc:recv", 3.7, "network", 100},
          {.stack = POOL "handle", 0.1}),
     LOAD(JOBLESS(4, 0))},
    {.name = "a pool gains threads",
     LOAD(JOBLESS(2, 100), {.stack = POOL "update", 0.1}),
     LOAD(JOBLESS(40, 100), {.stack = POOL "update", 0.1})},
    {.name = "traffic to a server rises 7 times",
     LOAD(JOBLESS(3.8, 100), {POOL "handle;ask;libc:recv", 0.15, "network", 100}),
     LOAD(JOBLESS(2.9, 700), {POOL "handle;ask;libc:recv", 1.05, "network", 700})},
    {.name = "a checkpoint, while traffic rises",
     LOAD(PG_IDLE(8, 100), PG_AUX("")),
     LOAD(PG_IDLE(7.3, 300), PG_AUX("CheckPointGuts;BufferSync;CheckpointWriteDelay;"))},
    {.name = "sleeping code gets its names",
     LOAD({"JavaThread::run;[jit];[jit];Unsafe_Park;libc:pthread_cond_wait", 8, "futex", 100}),
     LOAD({"JavaThread::run;jit:Worker.run;jit:Pool.getTask;jit:Queue.take;Unsafe_Park;libc:"
           "pthread_cond_wait",
           7, "futex", 90},
          {"JavaThread::run;[jit];[jit];Unsafe_Park;libc:pthread_cond_wait", 1, "futex", 10})},
    {.name = "it has waited for its database, and serves",
     LOAD({"main;connect;libc:nanosleep", 1, "sleep", 10}),
     LOAD(IDLE(1, 100))},
    {.name = "idle threads queue to accept",
     LOAD({.stack = POOL "update", 4}),
     LOAD({POOL "next;libc:pthread_mutex_lock", 3, "futex", 0},
          {POOL "next;libc:accept;kernel:inet_csk_accept", 1, "network", 0})},
};

TEST(threads_that_lack_work_are_not) {
    TELL_ALL(idle_threads);
}

#define SERVING .activities = {IDLE(1, 100), WORK("parse", 0.1)}
#define SYNCING(seconds, rate)                                                                     \
    LOAD(IDLE(1, rate), {SERVE "commit;libc:fsync", seconds, "disk", rate},                        \
         WORK("parse", rate / 5e3))

static const Story waits[] = {
    {.name = "unnamed neighbours",
     {SERVING},
     {SERVING, .behind_others = 0.3},
     "neighbour",
     "workloads that it can't name"},
    {.name = "too little", {SERVING}, {SERVING, .behind_others = 0.04}, NULL, "Nothing stands out"},
    {.name = "little beside its use",
     LOAD(WORK("parse", 2)),
     {.activities = {WORK("parse", 2)}, .behind_others = 0.4}},
    {.name = "the short turns of its client",
     {SERVING},
     {SERVING, .behind_others = 0.3, .has_short_waits = true}},
    {.name = "as much at each wake-up, with more traffic",
     {SERVING, .behind_others = 0.02},
     {.activities = {IDLE(1, 1500), WORK("parse", 0.5)}, .behind_others = 0.3}},
    {.name = "its own threads",
     {SERVING},
     {SERVING, .behind_self = 0.3},
     "own_threads",
     "100% of it behind its own threads"},
    {.name = "its threads pile up behind a neighbour",
     {SERVING},
     {SERVING, .behind_self = 0.6, .behind_others = 0.4},
     "neighbour"},
    {.name = "kernel threads", {SERVING}, {SERVING, .behind_system = 0.3}, "system"},
    {.name = "its limit",
     {SERVING},
     {SERVING, .throttled = 0.5, .behind_self = 0.2},
     "throttled",
     "back for 0.50 s a second, up from 0."},
    {.name = "its limit, all along",
     {SERVING, .throttled = 0.5},
     {SERVING, .throttled = 0.5},
     "throttled"},
    {.name = "a disk that has slowed",
     SYNCING(0.03, 50),
     SYNCING(0.3, 50),
     "disk commit",
     "up from 0.03, most of all in commit"},
    {.name = "a disk as always", SYNCING(0.2, 50), SYNCING(0.2, 50)},
    {.name = "more commits", SYNCING(0.1, 50), SYNCING(0.7, 350)},
    {.name = "a disk that it waits for most of the time",
     SYNCING(0.9, 50),
     SYNCING(0.9, 50),
     "disk commit"},
    {.name = "memory",
     {SERVING},
     LOAD(IDLE(1, 100), {SERVE "handle", 0.2, "memory", 10}),
     "memory handle"},
    {.name = "a file lock", {SERVING}, LOAD({SERVE "save;libc:flock", 1, "lock", 0}), "lock save"},
};

TEST(a_loss_stands_out_by_its_size_and_beside_the_use_of_the_cpu) {
    TELL_ALL(waits);
}

static const Story blind_spots[] = {
    {.name = "Go",
     LOAD({.stack = "runtime.goexit;main.handle", 0.1}),
     LOAD({"runtime.mstart;runtime.sysmon;runtime.futex", 4, "futex", 0}),
     NULL,
     "It is a Go program"},
    {.name = "an event loop that has fallen silent",
     LOAD({SERVE "libc:epoll_wait", 1, "poll", 100}),
     LOAD({SERVE "libc:epoll_wait", 1, "poll", 0}),
     NULL,
     "as an event loop does"},
    {.name = "truncated stacks",
     LOAD({"[truncated];libc:x", 1, "futex", 0}),
     LOAD({"[truncated];libc:x", 1, "futex", 0}),
     NULL,
     "truncated"},
    {.name = "a stopped service", {SERVING}, {}, NULL, "It has no threads."},
};

TEST(what_cannot_be_known_is_said_and_is_not_calm) {
    for (size_t i = 0; i < ARRAY_SIZE(blind_spots); i++) {
        tell(&blind_spots[i], 1);
    }
    MadeUpNode *node = node_open(1);
    Track *track = node_add(node, "/service", NO_LABELS);
    assert_contains(node_words(node, track), "too early to tell");
    node_run(node, track, &(Load){SERVING}, 10);
    assert_contains(node_words(node, track), "too early to tell");
    node_run(node, track, &(Load){SERVING}, 25);
    assert_int_equal(node_answer(node, track, 0)->state, ANSWER_CALM);
    node_run(node, track, &(Load){.behind_others = 1}, 15);
    assert_int_equal(node_answer(node, track, 0)->state, ANSWER_UNKNOWN);
    assert_contains(node_words(node, track), "It waits 1.00 s a second for a CPU");
    node->has_profiles = false;
    node_run(node, track, &(Load){SERVING}, 60);
    assert_int_equal(node_answer(node, track, 0)->state, ANSWER_UNKNOWN);
    assert_contains(node_words(node, track), "--collector.profile");
}

TEST(steal_counts_for_those_that_run) {
    MadeUpNode *node = node_open(1);
    Track *track = node_add(node, "/service", NO_LABELS);
    node->steal = 0.3;
    node_run(node, track, &(Load){SERVING}, 60);
    assert_null(first_finding(node, track));
    node = node_open(1);
    track = node_add(node, "/service", NO_LABELS);
    node->steal = 0.3;
    node_run(node, track, &(Load)LOAD(WORK("parse", 1)), 30);
    assert_contains(node_words(node, track), "The hypervisor steals 30% of the time");
}

static const Load healthy = LOAD(IDLE(1, 100), WORK("parse", 0.02), WORK("render", 0.03));
static const Load regressed = LOAD(IDLE(0.6, 100), WORK("parse", 0.4), WORK("render", 0.03));

TEST(the_baseline_does_not_slide_onto_an_incident_and_the_finding_ends_with_it) {
    MadeUpNode *node = node_open(1);
    Track *track = node_add(node, "/service", NO_LABELS);
    node_run(node, track, &healthy, 120);
    double onset = node_now(node);
    node_run(node, track, &regressed, 3 * 3600);
    const Finding *finding = node_answer(node, track, 0)->findings.items[0];
    assert_between(finding->since, onset, onset + 10);
    assert_between(finding->before, 0.01, 0.03);
    assert_near(finding->total, 0.4, 10);
    node_run(node, track, &healthy, 45);
    assert_int_equal(node_answer(node, track, 0)->state, ANSWER_CALM);
    assert_int_equal(node->begun, 1);

    // The finding outlives the samples and the counts.
    double end = node_now(node);
    node_run(node, track, &healthy, 3600);
    assert_string_equal(node_answer(node, track, onset + 60)->findings.items[0]->function, "parse");
    assert_int_equal(node_answer(node, track, onset - 5)->state, ANSWER_UNKNOWN);
    assert_int_equal(node_answer(node, track, node_now(node) - 600)->state, ANSWER_CALM);
    node_run(node, track, &healthy, 86400 - 3600);
    assert_int_equal(node_answer(node, track, end - 60)->findings.count, 0);
}

TEST(the_past_is_answered_as_it_was_judged_then) {
    MadeUpNode *node = node_open(1);
    Track *track = node_add(node, "/service", NO_LABELS);
    double opened = node_now(node);
    node_run(node, track, &healthy, 100);
    node_run(node, track, &(Load){0}, 100);
    assert_int_equal(node_answer(node, track, opened + 12)->doubts, DOUBT(TOO_EARLY));
    assert_int_equal(node_answer(node, track, opened + 92)->state, ANSWER_CALM);
    assert_int_equal(node_answer(node, track, opened + 150)->doubts, DOUBT(NO_THREADS));
}

TEST(a_burst_is_no_finding_and_a_fault_that_comes_and_goes_is_one) {
    MadeUpNode *node = node_open(1);
    Track *track = node_add(node, "/service", NO_LABELS);
    const Load working = LOAD(JOBLESS(3.8, 200), {.stack = POOL "update", 0.2});
    const Load hung = LOAD(LOCKED(4, 0));
    node_run(node, track, &working, 60);
    node_run(node, track, &(Load){.behind_others = 1}, 10);
    node_run(node, track, &working, 60);
    assert_int_equal(node->begun, 0);
    for (int i = 0; i < 10; i++) {
        node_run(node, track, &hung, 20);
        node_run(node, track, &working, 20);
    }
    assert_int_equal(node->begun, 1);
    // With longer pauses it ends once, and holds from then on.
    for (int i = 0; i < 10; i++) {
        node_run(node, track, &working, 80);
        node_run(node, track, &hung, 30);
    }
    assert_int_equal(node->begun, 2);
}

static Track *restart(MadeUpNode *node, Track *track) {
    timeline_set_ended(&node->timeline, track, node_now(node));
    node_step(node);
    timeline_set_ended(&node->timeline, track, 0);
    track->since = track->started = node_now(node);
    return track;
}

static Track *add_pod(MadeUpNode *node, const char *pod) {
    return node_add(node, TEXT("/%s", pod),
                    LABELS({"namespace", "shop"}, {"pod", pod}, {"container", "app"}));
}

TEST(the_baseline_survives_a_restart_and_passes_to_the_next_pod) {
    MadeUpNode *node = node_open(1);
    Track *track = node_add(node, "/service", NO_LABELS);
    node_run(node, track, &healthy, 60);
    node_run(node, restart(node, track), &(Load)LOAD({.stack = "main;load", 1}), 25);
    assert_contains(node_words(node, track), "It has just started");
    node_run(node, track, &(Load)LOAD({.stack = "main;load", 1}), 100);
    node_run(node, track, &healthy, 60);
    assert_int_equal(node->begun, 0);
    node_run(node, restart(node, track), &regressed, 75);
    assert_string_equal(first_finding(node, track), "function parse");

    node = node_open(1);
    Track *old = add_pod(node, "web-7d9c6b5f4-x2x9z");
    node_run(node, old, &healthy, 60);
    Track *other = add_pod(node, "admin-7d9c6b5f4-x2x9z");
    Track *successor = add_pod(node, "web-5bc68d9f77-k8sjq");
    for (int seconds = 0; seconds < 120; seconds += 5) {
        if (seconds == 40)
            timeline_set_ended(&node->timeline, old, node_now(node));
        if (!old->ended)
            node_feed(node, old, &healthy);
        node_feed(node, other, &regressed);
        node_run(node, successor, &regressed, 5);
    }
    assert_string_equal(first_finding(node, successor), "function parse");
    assert_null(first_finding(node, other));
}

// Both run for a minute on one CPU, after the first has had it alone.
static Answers share_a_cpu(MadeUpNode *node, double old_cpus, double new_cpus) {
    Track *old = node_add(node, "/old", NO_LABELS);
    node_run(node, old, &(Load)LOAD(WORK("parse", old_cpus)), 60);
    Track *newcomer = node_add(node, "/new", NO_LABELS);
    for (int seconds = 0; seconds < 60; seconds += 5) {
        node_feed(node, old,
                  &(Load){.activities = {WORK("parse", old_cpus)},
                          .behind_others = new_cpus,
                          .culprit = "/new"});
        node_run(node, newcomer,
                 &(Load){.activities = {WORK("parse", new_cpus)},
                         .behind_others = old_cpus,
                         .culprit = "/old"},
                 5);
    }
    return answers_for(&node->judge, &(Query){0}, &test_arena);
}

TEST(of_two_that_wait_for_each_other_one_is_the_cause) {
    static const struct {
        double old_cpus;
        double new_cpus;
        const char *victim;
    } rows[] = {{0.2, 0.8, "/old"}, {0.5, 0.5, "/old"}, {0.6, 0.4, "/old"}, {0.8, 0.2, "/new"}};
    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        MadeUpNode *node = node_open(1);
        Answers answers = share_a_cpu(node, rows[i].old_cpus, rows[i].new_cpus);
        assert_int_equal(answers.counts[ANSWER_FINDINGS], 1);
        const Answer *victim = answers.answers.items[0];
        const Answer *hog = answers.answers.items[1];
        assert_string_equal(victim->name, rows[i].victim);
        assert_string_equal(victim->findings.items[0]->culprit, hog->name);
        assert_contains(node_words(node, hog->track),
                        TEXT("it takes the CPU from %s.", victim->name));
    }
}

TEST(one_that_hardly_waits_is_the_cause_though_it_takes_less) {
    MadeUpNode *node = node_open(1);
    Track *starved = node_add(node, "/starved", NO_LABELS);
    Track *favoured = node_add(node, "/favoured", NO_LABELS);
    for (int seconds = 0; seconds < 60; seconds += 5) {
        node_feed(node, starved,
                  &(Load){.activities = {WORK("parse", 0.6)},
                          .behind_others = 0.4,
                          .culprit = "/favoured"});
        node_run(node, favoured,
                 &(Load){.activities = {WORK("parse", 0.35)},
                         .behind_others = 0.002,
                         .culprit = "/starved"},
                 5);
    }
    assert_contains(node_words(node, favoured), "it takes the CPU from /starved.");
}

TEST(the_past_is_told_with_the_time_of_its_figures) {
    MadeUpNode *node = node_open(1);
    Track *track = node_add(node, "/service", NO_LABELS);
    node_run(node, track, &(Load){SERVING, .throttled = 0.3}, 60);
    double then = node_now(node);
    assert_false(node_answer(node, track, then - 5)->has_later_figures);
    node_run(node, track, &(Load){SERVING, .throttled = 0.8}, 120);
    assert_true(node_answer(node, track, then)->has_later_figures);
    node_run(node, track, &(Load){SERVING}, 60);
    const Answer *answer = node_answer(node, track, then);
    assert_contains(words_of_finding(&(Wording){.arena = &test_arena}, answer->findings.items[0]),
                    "the figures are of its worst minute");
}

TEST(culprits_go_by_identity_and_the_root_gets_words) {
    MadeUpNode *node = node_open(1);
    Track *idle = node_add(node, "/a/dbus.service", LABELS({"unit", "dbus.service"}));
    Track *busy = node_add(node, "/b/dbus.service", LABELS({"unit", "dbus.service"}));
    node_add(node, "/", NO_LABELS)->is_outsider = true;
    Track *victim = node_add(node, "/victim", NO_LABELS);
    node_run(node, victim, &(Load){SERVING, .behind_others = 0.5, .culprit = busy->path}, 30);
    assert_int_equal(node_answer(node, busy, 0)->victims.count, 1);
    assert_int_equal(node_answer(node, idle, 0)->victims.count, 0);
    node_run(node, victim, &(Load){SERVING, .behind_others = 0.5, .culprit = "/"}, 60);
    assert_contains(node_words(node, victim),
                    "behind processes that belong to no service or container.");
    assert_int_equal(node->begun, 2);
}

TEST(one_that_has_ended_is_told_by_its_last_minute) {
    for (int lived = 10; lived <= 100; lived += 90) {
        MadeUpNode *node = node_open(1);
        Track *track = node_add(node, "/service", NO_LABELS);
        node_run(node, track, &(Load){SERVING, .behind_others = 0.8}, lived);
        timeline_set_ended(&node->timeline, track, node_now(node));
        for (int seconds = 0; seconds < 600; seconds += 5)
            node_step(node);
        assert_int_equal(node_answer(node, track, 0)->state, ANSWER_ENDED);
        assert_contains(node_words(node, track), "It waits 0.80 s a second");
        assert_contains(node_words(node, track), "In its last minute it used 0.10 CPUs.");
    }
}

TEST(only_the_last_findings_are_kept) {
    MadeUpNode *node = node_open(1);
    enum { COUNT = MAX_ENDED_FINDINGS + 50 };
    for (int i = 0; i < COUNT; i++)
        node_add(node, TEXT("/%d", i), NO_LABELS);
    for (int seconds = 0; seconds < 100; seconds += 5) {
        FOR_EACH_TRACK(track, &node->timeline)
        node_feed(node, track, &(Load){.throttled = seconds < 30});
        node_step(node);
    }
    assert_int_equal(node->begun, COUNT);
    assert_int_equal(node->judge.ended_count, MAX_ENDED_FINDINGS);
}

int main(void) {
    return RUN_CASES(
        CASE(the_most_specific_function_that_costs_more_for_the_same_work_is_named),
        CASE(a_runtimes_collector_and_lock_are_causes_of_their_own),
        CASE(other_traffic_and_other_work_are_no_slower_function),
        CASE(threads_that_leave_their_idle_place_for_a_new_one_are_stuck),
        CASE(threads_that_lack_work_are_not),
        CASE(a_loss_stands_out_by_its_size_and_beside_the_use_of_the_cpu),
        CASE(what_cannot_be_known_is_said_and_is_not_calm), CASE(steal_counts_for_those_that_run),
        CASE(the_baseline_does_not_slide_onto_an_incident_and_the_finding_ends_with_it),
        CASE(the_past_is_answered_as_it_was_judged_then),
        CASE(a_burst_is_no_finding_and_a_fault_that_comes_and_goes_is_one),
        CASE(the_baseline_survives_a_restart_and_passes_to_the_next_pod),
        CASE(of_two_that_wait_for_each_other_one_is_the_cause),
        CASE(one_that_hardly_waits_is_the_cause_though_it_takes_less),
        CASE(the_past_is_told_with_the_time_of_its_figures),
        CASE(culprits_go_by_identity_and_the_root_gets_words),
        CASE(one_that_has_ended_is_told_by_its_last_minute), CASE(only_the_last_findings_are_kept));
}
