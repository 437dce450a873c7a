#include "exporter/diagnosis/words.h"

#include "base/text.h"

#define SAY(...) arena_printf(wording->arena, __VA_ARGS__)
#define AMOUNT(value) words_of_amount(wording->arena, value)
#define SHARE(value) words_of_share(wording->arena, value)

// For the context: traffic has changed by this factor, and costs the same within that one.
#define OTHER_TRAFFIC 2.0
#define SAME_COST 1.5
#define SAME_SPEED 1.4

const char *words_of_amount(Arena *arena, double value) {
    if (value == 0)
        return "0";
    if (value < 0.005)
        return "<0.01";
    if (value < 10)
        return arena_printf(arena, "%.2f", value);
    return arena_printf(arena, "%.*f", value < 100 ? 1 : 0, value);
}

const char *words_of_share(Arena *arena, double share) {
    return share > 0 && share < 0.005 ? "<1%" : arena_printf(arena, "%.0f%%", 100 * fmin(share, 1));
}

const char *words_of_duration(Arena *arena, double seconds) {
    if (seconds < 90)
        return arena_printf(arena, "%.*f s", seconds < 1 ? 1 : 0, seconds);
    return arena_printf(arena, "%.0f min", seconds / 60);
}

const char *words_of_time(const Wording *wording, double time) {
    return SAY("%s", text_from_time((char[TIME_TEXT_SIZE]){""}, time + wording->unix_offset));
}

static const char *clock_time(const Wording *wording, double time) {
    const char *text = words_of_time(wording, time);
    return SAY("%.8s UTC", (strchr(text, 'T') ?: " ") + 1);
}

static const char *words_of_latency(const Wording *wording, double seconds) {
    if (seconds >= 1)
        return SAY("%.1f s", seconds);
    int decimals = seconds < 0.00995 ? 1 : 0;
    return SAY("%.*f ms", seconds < 0.000995 ? 2 : decimals, seconds * 1000);
}

static const char *words_of_rate(const Wording *wording, double rate) {
    return SAY("%.*f", rate > 0 && rate < 10 ? 1 : 0, rate);
}

static const char *words_of_latencies(const Wording *wording, double now, double usual) {
    const char *text = words_of_latency(wording, now);
    if (isnan(usual))
        return text;
    if (now < SAME_SPEED * usual && usual < SAME_SPEED * now)
        return SAY("%s, as usual", text);
    return SAY("%s, %s from %s", text, now > usual ? "up" : "down",
               words_of_latency(wording, usual));
}

// Where a few long requests make the mean, it would hide what the others take.
static bool is_skewed(Speed speed) {
    return speed_mean(speed) > 3 * speed.typical;
}

const char *words_of_speed(const Wording *wording, const Answer *answer) {
    Speed now = answer->speed;
    Speed usual = answer->usual_speed;
    bool has_past = usual.requests >= LEAST_REQUEST_RATE;
    if (answer->ended != 0 || !(now.requests >= LEAST_REQUEST_RATE || has_past) ||
        isnan(now.requests) || now.untimed > now.requests)
        return NULL;
    const char *waiting = "";
    if (now.hanging >= 0.5 && now.hanging > 2 * now.seconds)
        waiting = SAY(" Requests that have long waited for an answer: %.0f.", fmax(now.hanging, 1));
    if (now.requests == 0)
        return SAY("It answers no requests, down from %s a second.%s",
                   words_of_rate(wording, usual.requests), waiting);
    const char *latency =
        words_of_latencies(wording, speed_mean(now), has_past ? speed_mean(usual) : NAN);
    if (is_skewed(now) || (has_past && is_skewed(usual)))
        latency = SAY("typically %s, and %s on average",
                      words_of_latencies(wording, now.typical, has_past ? usual.typical : NAN),
                      words_of_latency(wording, speed_mean(now)));
    const char *rate = words_of_rate(wording, now.requests);
    if (!has_past)
        return SAY("It answers in %s, at %s requests a second.%s", latency, rate, waiting);
    // The baseline soon follows a change of traffic.
    double before =
        answer->earlier_requests >= LEAST_REQUEST_RATE ? answer->earlier_requests : usual.requests;
    double factor = now.requests / before;
    if (factor < SAME_SPEED && factor > 1 / SAME_SPEED)
        return SAY("It answers in %s, at the same rate of %s requests a second.%s", latency, rate,
                   waiting);
    return SAY("It answers in %s, at %s requests a second, %s from %s.%s", latency, rate,
               factor > 1 ? "up" : "down", words_of_rate(wording, before), waiting);
}

static const char *function_of(const Wording *wording, const Finding *finding) {
    return wording->hides_functions ? NULL : finding->function;
}

static const char *in_function(const Wording *wording, const Finding *finding) {
    const char *function = function_of(wording, finding);
    return function ? SAY(" in %s", function) : "";
}

static const char *up_from(const Wording *wording, const Finding *finding) {
    return finding->is_change && !isnan(finding->before)
               ? SAY(", up from %s", AMOUNT(finding->before))
               : "";
}

static const char *culprit_of(const Finding *finding) {
    if (!finding->culprit)
        return "workloads that it can't name";
    return text_equal(finding->culprit, "/") ? "processes that belong to no service or container"
                                             : finding->culprit;
}

static const char *words_of_wait(const Wording *wording, const Finding *finding, const char *whom) {
    return SAY("It waits %s s a second for a CPU, %s of it behind %s.", AMOUNT(finding->total),
               SHARE(finding->share), whom);
}

static const char *words_of_function(const Wording *wording, const Finding *finding) {
    const char *function = function_of(wording, finding);
    const char *subject = function ?: "One of its functions";
    if (!finding->function)
        subject = "Code whose functions have no names";
    const char *growth =
        isnan(finding->share_before)
            ? SAY("where all of the workload took %s before", AMOUNT(finding->before))
            : SAY("up from %s and %s", AMOUNT(finding->before), SHARE(finding->share_before));
    const char *symptoms =
        finding->symptoms > 0
            ? SAY(" So its threads wait %s s a second for a CPU.", AMOUNT(finding->symptoms))
            : "";
    return SAY("%s takes more CPU for the same work: %s CPUs and %s of its time, %s.%s", subject,
               AMOUNT(finding->total), SHARE(finding->share), growth, symptoms);
}

static const char *words_of_collector(const Wording *wording, const Finding *finding) {
    const char *function = function_of(wording, finding);
    return SAY("Its garbage collector takes %s CPUs%s. That is %s of its time%s%s.",
               AMOUNT(finding->total), up_from(wording, finding), SHARE(finding->share),
               function ? ", most of all in " : "", function ?: "");
}

static const char *words_of_gil(const Wording *wording, const Finding *finding) {
    const char *holder =
        finding->function
            ? SAY(" %s holds it for %s of the time in which it is held.",
                  function_of(wording, finding) ?: "One function", SHARE(finding->share))
            : " No one function holds it for long.";
    return SAY("Its threads wait %s s a second for the GIL%s.%s", AMOUNT(finding->seconds),
               up_from(wording, finding), holder);
}

static const char *words_of_stuck(const Wording *wording, const Finding *finding) {
    static const char *const waits[WAIT_SCHEDULER + 1] = {
        [WAIT_MUTEX] = "wait for a mutex",
        [WAIT_TIMER] = "sleep on a timer",
        [WAIT_SEND] = "wait to connect or to send",
        [WAIT_READ] = "wait for an answer on a socket or a pipe",
        [WAIT_CHILD] = "wait for a child process",
        [WAIT_CONDITION] = "wait on a condition or a semaphore"};
    if (finding->wait == WAIT_STOPPED)
        return SAY("It is stopped by a signal or a debugger, or frozen: %s s a second.",
                   AMOUNT(finding->seconds));
    return SAY("Its threads are stuck%s, where they %s for %s s a second%s.",
               in_function(wording, finding), waits[finding->wait] ?: "sleep",
               AMOUNT(finding->seconds), up_from(wording, finding));
}

static const char *words_of_blocking(const Wording *wording, const Finding *finding,
                                     const char *what) {
    const char *function = function_of(wording, finding);
    return SAY("It is blocked on %s for %s s a second%s%s%s.", what, AMOUNT(finding->seconds),
               up_from(wording, finding), function ? ", most of all in " : "", function ?: "");
}

// What follows "which", for a workload in a chain of servers.
static const char *clause_of(const Wording *wording, const Finding *finding) {
    static const char *const clauses[CAUSES] = {
        [CAUSE_THROTTLED] = "is held back by its CPU limit",
        [CAUSE_NEIGHBOUR] = "waits for a CPU",
        [CAUSE_STEAL] = "loses time to the hypervisor",
        [CAUSE_MEMORY] = "is blocked on memory",
        [CAUSE_DISK] = "is blocked on the disk",
        [CAUSE_LOCK] = "is blocked on a lock",
        [CAUSE_GC] = "collects garbage",
        [CAUSE_GIL] = "waits for Python's GIL",
        [CAUSE_SYSTEM] = "waits for a CPU behind kernel threads",
        [CAUSE_OWN_THREADS] = "has more busy threads than CPUs",
        [CAUSE_LATENCY] = "is slow for no reason that shows"};
    if (finding->cause == CAUSE_SERVER)
        return SAY("waits for %s", finding->culprit);
    if (finding_is_paging(finding))
        return finding->stall == STALL_OWN_LIMIT ? "pages against its own memory limit"
                                                 : "pages for lack of memory";
    if (finding->cause == CAUSE_FUNCTION)
        return SAY("takes more CPU%s", in_function(wording, finding));
    if (finding->cause == CAUSE_STUCK)
        return finding->wait == WAIT_STOPPED ? "is stopped"
                                             : SAY("is stuck%s", in_function(wording, finding));
    return finding->culprit ? SAY("%s behind %s", clauses[finding->cause], culprit_of(finding))
                            : clauses[finding->cause];
}

static const char *words_of_server(const Wording *wording, const Finding *finding) {
    const char *chain = SAY("It waits for %s", finding->culprit);
    for (const Finding *next = finding->next; next; next = next->next)
        chain = SAY("%s, which %s", chain, clause_of(wording, next));
    if (isnan(finding->latency))
        return SAY("%s. Its calls%s hang, for %s s a second.", chain, in_function(wording, finding),
                   AMOUNT(finding->total));
    return SAY("%s. Its calls%s take %s, which costs it %s s a second.", chain,
               in_function(wording, finding),
               words_of_latencies(wording, finding->latency, finding->latency_before),
               AMOUNT(finding->seconds));
}

static const char *words_of_slowness(const Wording *wording, const Finding *finding) {
    const char *fact =
        isnan(finding->latency)
            ? SAY("Its requests hang, for %s s a second", AMOUNT(finding->total))
            : SAY("Its requests typically take %s",
                  words_of_latencies(wording, finding->latency, finding->latency_before));
    return SAY("%s, and no wait, function or server that is measured explains that.", fact);
}

static const char *words_of_bytes(const Wording *wording, double bytes) {
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    for (bytes /= 1024; bytes >= 1024 && unit + 1 < ARRAY_SIZE(units); bytes /= 1024)
        unit++;
    return SAY("%.*g %s", bytes < 999.5 ? 3 : 4, bytes, units[unit]);
}

static const char *words_of_memory(const Wording *wording, const Finding *finding) {
    if (finding->stall == STALL_UNEXPLAINED)
        return words_of_blocking(wording, finding, "memory");
    const char *size = words_of_bytes(wording, finding->short_bytes);
    const char *verb = finding->swaps ? "swaps" : "pages";
    if (!finding_is_paging(finding))
        verb = "is blocked";
    const char *reason = "";
    if (finding->stall == STALL_OWN_LIMIT)
        reason = SAY(" against its own memory limit of %s", size);
    else if (finding->stall == STALL_SHARED_LIMIT)
        reason = SAY(" against a memory limit of %s that it shares", size);
    else if (finding->stall == STALL_NODE_SHORT)
        reason = SAY(" because the node is short of memory, of which it has %s", size);
    const char *again =
        finding_is_paging(finding)
            ? SAY("reads %s a second again, and ", words_of_bytes(wording, finding->paged_bytes))
            : "";
    const char *holder = finding->culprit ? SAY(" Of that memory, %s is held by %s.",
                                                SHARE(finding->share), culprit_of(finding))
                                          : "";
    return SAY("It %s%s: it %sloses at least %s s a second.%s", verb, reason, again,
               AMOUNT(finding->seconds), holder);
}

static const char *words_of_disk(const Wording *wording, const Finding *finding) {
    const char *wait =
        finding->is_async
            ? SAY("It waits for the disk, through Linux AIO or io_uring, for %s s a second%s.",
                  AMOUNT(finding->seconds), up_from(wording, finding))
            : words_of_blocking(wording, finding, "the disk");
    const char *share = SHARE(finding->share);
    ReachedIoLimit limit = finding->io_limit;
    switch (finding->stall) {
    case STALL_IO_LIMIT:
        return SAY("%s Its %s sit at its I/O limit of %s a second.", wait,
                   limit.is_for_writes ? "writes" : "reads",
                   limit.is_in_bytes ? words_of_bytes(wording, limit.rate)
                                     : SAY("%.0f", limit.rate));
    case STALL_NEIGHBOUR:
        return SAY("%s It is behind %s, with %s of that disk's I/O.", wait, culprit_of(finding),
                   share);
    case STALL_OWN_IO:
        return SAY("%s It does %s of that disk's I/O itself.", wait, share);
    case STALL_MORE_IO:
        return SAY("%s It does much more I/O than before, which is %s of that disk's.", wait,
                   share);
    case STALL_SHARED_DISK:
        return SAY("%s It does %s of that disk's I/O, and no one neighbour that it can name keeps "
                   "the disk busy.",
                   wait, share);
    default:
        return wait;
    }
}

static const char *words_of_cause(const Wording *wording, const Finding *finding) {
    switch (finding->cause) {
    case CAUSE_FUNCTION:
        return words_of_function(wording, finding);
    case CAUSE_GC:
        return words_of_collector(wording, finding);
    case CAUSE_GIL:
        return words_of_gil(wording, finding);
    case CAUSE_THROTTLED:
        return SAY("Its own CPU limit holds it back for %s s a second%s.", AMOUNT(finding->seconds),
                   up_from(wording, finding));
    case CAUSE_NEIGHBOUR:
        return words_of_wait(wording, finding, culprit_of(finding));
    case CAUSE_STEAL:
        return SAY(
            "The hypervisor steals %s of the time in which this node's CPUs have work, which "
            "costs it about %s s a second.",
            SHARE(finding->share), AMOUNT(finding->seconds));
    case CAUSE_MEMORY:
        return words_of_memory(wording, finding);
    case CAUSE_DISK:
        return words_of_disk(wording, finding);
    case CAUSE_LOCK:
        return words_of_blocking(wording, finding, "a file lock or a lock of the kernel");
    case CAUSE_STUCK:
        return words_of_stuck(wording, finding);
    case CAUSE_SERVER:
        return words_of_server(wording, finding);
    case CAUSE_LATENCY:
        return words_of_slowness(wording, finding);
    case CAUSE_SYSTEM:
        return words_of_wait(wording, finding, "kernel threads or a CPU that is waking up");
    default:
        return words_of_wait(wording, finding, "its own threads");
    }
}

const char *words_of_finding(const Wording *wording, const Finding *finding) {
    const char *cause = words_of_cause(wording, finding);
    const char *since = clock_time(wording, finding->since);
    if (finding->until != 0)
        return SAY("%s That was so from %s until %s.", cause, since,
                   clock_time(wording, finding->until));
    if (finding->is_fading)
        return SAY("%s That was so from %s, and last at %s.", cause, since,
                   clock_time(wording, finding->seen));
    bool began_then =
        finding->is_change && (!isnan(finding->before) || finding->cause == CAUSE_SERVER);
    return SAY("%s That has been so since %s%s.", cause, since, began_then ? "" : " at least");
}

static const char *next_step_of_stuck(const Finding *finding) {
    switch (finding->wait) {
    case WAIT_STOPPED:
        return "Find who stopped or paused it, and send SIGCONT or thaw it.";
    case WAIT_MUTEX:
        return "Find the thread that holds the mutex: its flame graphs show what the other threads "
               "do.";
    case WAIT_SEND:
    case WAIT_READ:
        return "Ask the same of the server at the other end; the off_cpu flame graph shows the "
               "call.";
    default:
        return "Find what that code waits for, such as a lock or a server; the off_cpu flame graph "
               "shows its callers.";
    }
}

static const char *next_step_of_server(const Wording *wording, const Finding *finding) {
    while (finding->next && finding->next->cause == CAUSE_SERVER)
        finding = finding->next;
    if (finding->next)
        return SAY("Start with %s, whose own answer has the details.", finding->culprit);
    if (finding->culprit_cgroup)
        return SAY(
            "Ask the same of %s. If it answers as fast as ever, look at the network between them.",
            finding->culprit);
    return SAY("Ask the same of the exporter on the node of %s, or look at the network on the way.",
               finding->culprit);
}

// NULL where the usual step for its cause will do.
static const char *next_step_of_stall(const Wording *wording, const Finding *finding) {
    static const char *const steps[STALL_SHARED_DISK + 1] = {
        [STALL_OWN_LIMIT] = "Raise its memory limit, or have it use less memory.",
        [STALL_SHARED_LIMIT] =
            "Raise the memory limit of its pod or slice, or have those in it use less.",
        [STALL_NODE_SHORT] = "Move workloads off the node, or limit their memory.",
        [STALL_SWAP] = "It was short of memory earlier. If that recurs, give it more, or no swap.",
        [STALL_IO_LIMIT] = "Raise or remove that limit: io.max, or blkio.throttle on cgroup v1.",
        [STALL_OWN_IO] = "Have it read, write or sync less, or give it a faster disk.",
        [STALL_MORE_IO] =
            "Find why it reads, writes or syncs more: a release, its data, its traffic."};
    if (!finding->culprit)
        return steps[finding->stall];
    if (finding->stall == STALL_NEIGHBOUR)
        return SAY("Limit the I/O of %s, or give one of the two another disk.",
                   culprit_of(finding));
    return SAY("Limit the memory of %s, or move one of the two.", culprit_of(finding));
}

const char *words_of_next_step(const Wording *wording, const Finding *finding) {
    static const char *const steps[CAUSES] = {
        [CAUSE_THROTTLED] = "Raise or remove its CPU limit, or give it fewer threads.",
        [CAUSE_GC] = "Find what it now allocates or keeps, and check the size of its heap and the "
                     "collector's settings.",
        [CAUSE_GIL] =
            "Move that work to another process, or run more processes with fewer threads.",
        [CAUSE_STEAL] = "Move it to another node, or get a larger or dedicated VM.",
        [CAUSE_MEMORY] = "Compare its memory with its limit and with what the node has free.",
        [CAUSE_DISK] = "See who else uses that disk and whether it has slowed, as with iostat -x, "
                       "and whether it reads or syncs more.",
        [CAUSE_LOCK] = "Find the holder: lslocks lists file locks, and the off_cpu flame graph "
                       "shows those of the kernel.",
        [CAUSE_SYSTEM] = "Look for busy kernel threads and interrupts on its CPUs, as with top.",
        [CAUSE_OWN_THREADS] =
            "It has more busy threads than CPUs: give it more CPUs, or less work at once.",
        [CAUSE_LATENCY] =
            "Look for what blocks no thread: a lock or a queue of its runtime, a timer, or other "
            "requests than before. Compare its flame graphs with the window before."};
    if (finding->cause == CAUSE_SERVER)
        return next_step_of_server(wording, finding);
    if (finding->cause == CAUSE_STUCK)
        return next_step_of_stuck(finding);
    if (finding->stall != STALL_UNEXPLAINED)
        return next_step_of_stall(wording, finding) ?: steps[finding->cause];
    if (finding->cause == CAUSE_NEIGHBOUR && !finding->culprit)
        return "Run the exporter on the node, where it sees all cgroups, or raise this one's CPU "
               "request or weight.";
    if (finding->cause == CAUSE_NEIGHBOUR)
        return SAY("Limit or move %s, or raise this one's CPU request or weight.",
                   culprit_of(finding));
    if (finding->cause != CAUSE_FUNCTION)
        return steps[finding->cause];
    bool is_saturated = !finding->counts_requests && finding->traffic < 0.5 && finding->cpus >= 0.9;
    return SAY("Find what changed for that code: a release, its data, a query's plan.%s",
               is_saturated ? " It hardly sleeps now, so check that requests haven't just risen."
                            : "");
}

static const char *const doubt_words[DOUBTS] = {
    [DOUBT_TOO_EARLY] = "It is too early to tell whether its functions or sleeps have changed: "
                        "there is no calm past to compare with yet.",
    [DOUBT_STARTING] = "It has just started, so it is too early to tell whether its functions or "
                       "sleeps have changed.",
    [DOUBT_NO_PAST] = "Whether a function has grown or threads have moved takes a past to compare "
                      "with. Leave the exporter running, and ask /why.",
    [DOUBT_NO_THREADS] = "It has no threads.",
    [DOUBT_WAITS_UNMEASURED] = "Whether it waits isn't measured: that takes --collector.scheduler.",
    [DOUBT_BLOCKED_UNMEASURED] =
        "Whether it is blocked isn't measured: set collectors.scheduler.blocked: true.",
    [DOUBT_FUNCTIONS_UNMEASURED] = "Whether a function has grown or threads are stuck isn't known: "
                                   "that takes --collector.profile, and its first samples.",
    [DOUBT_SLEEPS_UNMEASURED] = "Whether threads are stuck isn't known: that takes sweeps of the "
                                "off_cpu profile. If this lasts, the command doctor says why.",
    [DOUBT_UNCONFIRMED] = "Something may have changed in the last seconds. It is too early to "
                          "tell; ask again in half a minute.",
    [DOUBT_COSTLIER] = "It takes much more CPU for each wake-up, and no one function explains "
                       "that. It may just take more requests at each.",
    [DOUBT_COSTLIER_REQUESTS] =
        "It takes much more CPU for each request, and no one function explains that.",
    [DOUBT_OTHER_WORK] =
        "It runs more than usual, on work that can't be compared with what it did before.",
    [DOUBT_MOVED] = "Threads sleep in a new place, and may be idle or stuck there. Compare the "
                    "off_cpu flame graph with the window before.",
    [DOUBT_TRUNCATED] =
        "Many of its stacks are truncated, so its functions and sleeps can't all be told apart.",
    [DOUBT_INTERPRETER] = "It runs in an interpreter or in code without names, so its own "
                          "functions can't be told apart.",
    [DOUBT_GO] = "It is a Go program: a goroutine that waits for a lock, a channel or the network "
                 "blocks no thread, so such waits go unseen. Only timed requests "
                 "(--collector.requests) can rule them out.",
    [DOUBT_EVENT_LOOP] = "It waits in poll or epoll, as an event loop does. A request that waits "
                         "there for a lock or a server blocks no thread, and goes unseen. Only "
                         "timed requests (--collector.requests) can rule that out.",
    [DOUBT_LONG_REQUESTS] = "Some of its requests take longer than usual, or have no answer yet. "
                            "They may be slow, or be long polls or batches.",
    [DOUBT_UNTIMED_REQUESTS] =
        "Timing leaves out some of what it serves, such as HTTP/2, gRPC, streams or short TLS "
        "connections. Whether that is slow isn't known.",
    [DOUBT_UNTIMED_CALLS] = "Timing leaves out some of its calls, such as HTTP/2, gRPC, streams or "
                            "short TLS connections. It may wait for those servers.",
    [DOUBT_DISK_UNTRACED] = "Who else uses its disk isn't known: no request of its own was seen. "
                            "It may be a network file system; or see the log.",
    [DOUBT_MEMORY_UNREAD] = "Whether it pages against a limit isn't known: its memory cgroup has "
                            "yet to be read, or is out of sight.",
    [DOUBT_OOM_KILL] = "What it has lost with the process that was killed isn't measured.",
    [DOUBT_FORGOTTEN] = "Of that time only findings are kept, and it had none.",
};

Sentences words_of_doubts(const Wording *wording, const Answer *answer) {
    Sentences sentences = {0};
    FOR_EACH (suspicion, answer->suspicions)
        ARENA_APPEND(wording->arena, sentences,
                     SAY("%s That is only since %s, so it is too early to tell whether it lasts.",
                         words_of_cause(wording, *suspicion),
                         clock_time(wording, (*suspicion)->since)));
    Doubts doubts = answer->doubts;
    if (answer->suspicions.count > 0 || answer->findings.count > 0)
        doubts &= ~DOUBT(UNCONFIRMED);
    for (Doubt doubt = 0; doubt < DOUBTS; doubt++)
        if (doubts >> doubt & 1)
            ARENA_APPEND(wording->arena, sentences, doubt_words[doubt]);
    return sentences;
}

// NULL unless it has changed.
static const char *words_of_traffic(const Wording *wording, const Answer *answer) {
    bool is_timed = answer->earlier_requests >= LEAST_REQUEST_RATE &&
                    answer->speed.untimed <= answer->speed.requests;
    double now = is_timed ? answer->speed.requests : answer->wakeups;
    double before = is_timed ? answer->earlier_requests : answer->earlier_wakeups;
    double factor = (now + 1) / (before + 1);
    if (fabs(now - before) < 5 || !(factor >= OTHER_TRAFFIC || factor <= 1 / OTHER_TRAFFIC))
        return NULL;
    const char *wakes = SAY("wakes %.0f times a second, %s from %.0f", fmax(now, 0),
                            factor > 1 ? "up" : "down", before);
    double cost = answer->cpus / answer->earlier_cpus / factor;
    bool is_suspected = answer->findings.count > 0 || answer->doubts & DOUBT(UNCONFIRMED);
    // words_of_speed tells the rate of requests.
    if (is_suspected || factor < 1 || !(cost <= SAME_COST))
        return is_timed ? NULL : SAY("It %s.", wakes);
    return SAY("It has more work, at %s cost for each%s.",
               cost < 1 / SAME_COST ? "a lower" : "the same",
               is_timed ? "" : SAY(": it %s", wakes));
}

// NULL if it has none with that cause.
static const char *names_of_victims(const Wording *wording, const Answer *answer, Cause cause) {
    CLEANUP(buffer_free) Buffer names = {0};
    FOR_EACH (victim, answer->victims)
        if (victim->cause == cause)
            buffer_add_item(&names, victim->name);
    wording->arena->failed |= names.failed;
    return names.length > 0 ? SAY("%s", buffer_string(&names)) : NULL;
}

static void add_victims(const Wording *wording, const Answer *answer, Sentences *sentences) {
    static const char *const goods[CAUSES] = {
        [CAUSE_NEIGHBOUR] = "the CPU", [CAUSE_MEMORY] = "memory", [CAUSE_DISK] = "the disk"};
    for (Cause cause = 0; cause < CAUSES; cause++) {
        const char *names = goods[cause] ? names_of_victims(wording, answer, cause) : NULL;
        if (names)
            ARENA_APPEND(
                wording->arena, *sentences,
                SAY("It is the cause of others' waits: it takes %s from %s.", goods[cause], names));
    }
    const char *callers = names_of_victims(wording, answer, CAUSE_SERVER);
    if (callers)
        ARENA_APPEND(wording->arena, *sentences, SAY("Others wait for its answers: %s.", callers));
}

Sentences words_of_context(const Wording *wording, const Answer *answer) {
    Sentences sentences = {0};
    Arena *arena = wording->arena;
    add_victims(wording, answer, &sentences);
    if (answer->oom_kill != 0)
        ARENA_APPEND(arena, sentences,
                     SAY("The kernel killed a process of it for lack of memory at %s.",
                         clock_time(wording, answer->oom_kill)));
    if (answer->ended != 0)
        ARENA_APPEND(arena, sentences, SAY("It ended at %s.", clock_time(wording, answer->ended)));
    // One that takes the CPU from others waits for them too, which is no finding.
    bool is_calm = answer->state == ANSWER_CALM && answer->victims.count == 0;
    if (is_calm)
        ARENA_APPEND(arena, sentences,
                     "Nothing stands out in its waits, its functions or its sleeps.");
    if (is_calm && answer->baseline_seconds > 0)
        ARENA_APPEND(arena, sentences,
                     SAY("That is against %s of its own past.",
                         words_of_duration(arena, answer->baseline_seconds)));
    if (answer->started != 0 && answer->ended == 0)
        ARENA_APPEND(arena, sentences,
                     SAY("It started at %s.", clock_time(wording, answer->started)));
    const char *traffic = words_of_traffic(wording, answer);
    if (traffic)
        ARENA_APPEND(arena, sentences, traffic);
    if (!isnan(answer->cpus) && !(answer->doubts & DOUBT(NO_THREADS)))
        ARENA_APPEND(
            arena, sentences,
            SAY(answer->ended != 0 ? "In its last minute it used %s CPUs." : "It uses %s CPUs.",
                AMOUNT(answer->cpus)));
    return sentences;
}
