#include "counting/probe.h"

#include "collectors/refusal.h"

static bool opens_alone(const PerfSpec *spec, PerfTarget target) {
    CLEANUP(close_fd) int fd = perf_open(spec, target, -1);
    return fd >= 0;
}

// The kernel takes these flags on a clock and ignores them when it counts.
static bool is_clock_by_mode(const struct perf_event_attr *attr) {
    return perf_is_clock(attr) && (attr->exclude_user || attr->exclude_kernel);
}

// Returns the descriptor, or the refusal.
static int try_candidate(Context *context, Candidate *candidate, PerfTarget target, int leader_fd,
                         Error *reason) {
    StatusBoard *board = &context->statuses;
    if (is_clock_by_mode(&candidate->spec.attr)) {
        status_set(board, candidate->status, STATE_UNSUPPORTED,
                   "the kernel counts a clock in all modes whatever is asked; drop the modifier");
        return -EOPNOTSUPP;
    }
    int fd = perf_open(&candidate->spec, target, leader_fd);
    if (fd >= 0)
        status_set(board, candidate->status, STATE_COUNTING, "");
    else if (leader_fd >= 0 && !refusal_is_transient(fd) && opens_alone(&candidate->spec, target))
        status_set(board, candidate->status, STATE_FAILED,
                   "it opens alone but doesn't fit on the PMU with the rest of its group; split "
                   "the group");
    else {
        EventState state = refusal_explain(context->paths, &candidate->spec, fd, reason);
        status_set(board, candidate->status, state, reason->message);
    }
    return fd;
}

int probe_group(Context *context, Candidates *candidates, PerfTarget target, Error *error) {
    int fds[GROUP_MAX_EVENTS] = {-1};
    size_t accepted = 0;
    int result = 0;
    FOR_EACH (candidate, *candidates) {
        Error reason;
        int fd = try_candidate(context, candidate, target, fds[0], &reason);
        if (fd >= 0) {
            fds[accepted] = fd;
            candidates->items[accepted++] = *candidate;
        } else if (refusal_is_transient(fd)) {
            result = FAIL(error, fd, "can't open %s: %s", candidate->event->text, reason.message);
        }
    }
    perf_group_close(fds, accepted);
    candidates->count = accepted;
    return result;
}
