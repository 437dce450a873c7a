#include "collectors/core/counting/trial.h"

#include "base/clock.h"
#include "collectors/core/counting/refusal.h"

// Several turns of the kernel's rotation between groups, which comes every 1 to 10 ms.
#define TRIAL_NS (50 * NS_PER_MS)

static bool opens_alone(const PerfSpec *spec, PerfTarget target) {
    CLEANUP(close_fd) int fd = perf_open(spec, target, -1);
    return fd >= 0;
}

static EventState vet(const HostPaths *paths, const SelfCheck *check, const Candidate *candidate,
                      Error *reason) {
    const struct perf_event_attr *attr = &candidate->spec.attr;
    if (!perf_is_clock(attr) || !(attr->exclude_user || attr->exclude_kernel))
        return refusal_vet(paths, check, candidate->event, reason);
    error_format(reason, "the kernel counts a clock in all modes whatever is asked; drop the "
                         "modifier, or sample it");
    return STATE_UNSUPPORTED;
}

static EventState explain(const HostPaths *paths, const Candidate *candidate, PerfTarget target,
                          bool is_member, int code, Error *reason) {
    if (!is_member || refusal_is_transient(code) || !opens_alone(&candidate->spec, target))
        return refusal_explain_event(paths, candidate->event, &candidate->spec, code, reason);
    error_format(reason, "it opens alone but doesn't fit on the PMU with the rest of its group; "
                         "split the group");
    return STATE_FAILED;
}

// Others happen in the kernel alone, and would read as a false 0.
static bool happens_in_user_mode(const struct perf_event_attr *attr) {
    bool is_scheduling =
        attr->type == PERF_TYPE_SOFTWARE && (attr->config == PERF_COUNT_SW_CONTEXT_SWITCHES ||
                                             attr->config == PERF_COUNT_SW_CPU_MIGRATIONS ||
                                             attr->config == PERF_COUNT_SW_CGROUP_SWITCHES);
    return !is_scheduling && attr->type != PERF_TYPE_TRACEPOINT && !attr->exclude_user;
}

static int open_member(const Candidate *candidate, PerfTarget target, int leader_fd) {
    // Arm's check of a group's size overlooks a disabled leader, unless it has this flag.
    PerfSpec spec = candidate->spec;
    spec.attr.enable_on_exec = leader_fd < 0;
    return perf_open(&spec, target, leader_fd);
}

// At paranoid level 2 a thread can still be counted in user mode.
static int open_as_allowed(Candidate *candidate, PerfTarget target, int leader_fd) {
    struct perf_event_attr *attr = &candidate->spec.attr;
    int fd = open_member(candidate, target, leader_fd);
    if (fd != -EACCES || target.kind != TARGET_THREAD || !happens_in_user_mode(attr))
        return fd;
    attr->exclude_kernel = attr->exclude_hv = 1;
    fd = open_member(candidate, target, leader_fd);
    candidate->status->is_user_only = fd >= 0 && !perf_is_clock(attr); // clocks ignore the mode
    return fd;
}

// Returns the descriptor, or the refusal.
static int try_candidate(Instance *owner, const SelfCheck *check, Candidate *candidate,
                         PerfTarget target, int leader_fd) {
    const HostPaths *paths = owner->setup->catalog.paths;
    Error reason = {""};
    EventState state = vet(paths, check, candidate, &reason);
    int fd = state == STATE_COUNTING ? open_as_allowed(candidate, target, leader_fd) : -EINVAL;
    if (state == STATE_COUNTING && fd < 0)
        state = explain(paths, candidate, target, leader_fd >= 0, fd, &reason);
    if (!candidate->status->was_refused)
        status_set(&owner->statuses, candidate->status, state, reason.message);
    candidate->status->was_refused |= fd < 0;
    return fd;
}

int trial_open(Instance *owner, const SelfCheck *check, Candidates *candidates, PerfTarget target,
               Error *error) {
    int fds[GROUP_MAX_EVENTS] = {-1};
    size_t accepted = 0;
    int result = 0;
    FOR_EACH (candidate, *candidates) {
        int fd = try_candidate(owner, check, candidate, target, fds[0]);
        if (fd >= 0) {
            fds[accepted] = fd;
            candidates->items[accepted++] = *candidate;
        } else if (refusal_is_transient(fd)) {
            result = FAIL(error, fd, "can't open %s: %s", candidate->event->text,
                          candidate->status->reason);
        }
    }
    perf_group_close(fds, accepted);
    candidates->count = accepted;
    return result;
}

bool trial_fits(const Candidates *candidates, PerfTarget target) {
    int fds[GROUP_MAX_EVENTS] = {-1};
    size_t opened = 0;
    while (opened < candidates->count &&
           (fds[opened] = open_member(&candidates->items[opened], target, fds[0])) >= 0)
        opened++;
    perf_group_close(fds, opened);
    return opened == candidates->count;
}

void trial_end(Trial *trial) {
    perf_group_close(trial->fds, trial->count);
    trial->count = 0;
}

Placement trial_add(Trial *trial, const Candidates *candidates, int cpu, bool is_pinned) {
    size_t count = candidates->count;
    PerfSpec specs[GROUP_MAX_EVENTS];
    for (size_t i = 0; i < count; i++) {
        specs[i] = candidates->items[i].spec;
        specs[i].attr.pinned |= is_pinned;
    }
    int *fds = trial->fds + trial->count;
    if (trial->count + count > ARRAY_SIZE(trial->fds) ||
        perf_group_open(specs, count, WHOLE_CPU(cpu), fds) < 0)
        return PLACED_UNKNOWN;
    trial->count += count;
    Reading readings[GROUP_MAX_EVENTS];
    for (uint64_t waited_ns = 0; waited_ns < TRIAL_NS; waited_ns += NS_PER_MS) {
        int result = perf_group_read(fds, count, readings);
        if (result < 0)
            return result == -ENODATA ? PLACED_NEVER : PLACED_UNKNOWN;
        if (readings[0].running_ns > 0)
            return reading_is_partial(readings[0]) ? PLACED_IN_TURNS : PLACED_AT_ONCE;
        usleep(NS_PER_MS / 1000);
    }
    return PLACED_NEVER;
}
