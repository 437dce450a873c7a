#include "exporter/diagnosis/words.h"

#include "base/text.h"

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

const char *words_of_cause(const Wording *wording, const Finding *finding) {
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
    const char *since = words_of_clock(wording, finding->since);
    bool is_long = finding->until - finding->since > 2 * MINUTE_SECONDS;
    if (finding->until != 0)
        return SAY("%s That was so from %s until %s%s.", cause, since,
                   words_of_clock(wording, finding->until),
                   is_long ? "; the figures are of its worst minute" : "");
    if (finding->is_fading)
        return SAY("%s That was so from %s, and last at %s.", cause, since,
                   words_of_clock(wording, finding->seen));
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
