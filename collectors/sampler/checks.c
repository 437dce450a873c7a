#include "collectors/sampler/checks.h"

#include "base/clock.h"
#include "base/log.h"
#include "collectors/core/counting/interrupts.h"
#include "collectors/core/counting/refusal.h"
#include "collectors/core/counting/trial.h"

// A throttle stops the event for the rest of a timer tick, so a few of them make no difference.
enum { MAX_THROTTLES_PER_SECOND = 10 };
#define UNRELIABLE_NS (60 * NS_PER_SECOND)

void checks_refuse(Running *running, EventState state, const char *reason) {
    status_set(&running->owner->statuses, running->status, state, reason);
    running->status->was_refused = true;
}

static EventState explain(const RunningEvent *event, int code, Error *reason) {
    const Running *running = event->running;
    const HostPaths *paths = running->owner->setup->catalog.paths;
    const Event *refused = &event->sampled->event;
    EventState state =
        refusal_explain_event(paths, refused, &refused->encodings.items[0].spec, code, reason);
    long most = LONG_MAX;
    if (code == -EINVAL)
        file_read_integer(&most, "%s/sys/kernel/perf_event_max_sample_rate", paths->procfs);
    if (running->sampler->frequency > (uint64_t)most)
        error_format(reason,
                     "the frequency is above kernel.perf_event_max_sample_rate, %ld; lower it",
                     most);
    if (code == -EBADMSG && running->sampler->since)
        error_format(reason,
                     "the kernel rejects the filter for %s; 'filter' takes the fields of 'event', "
                     "and 'since_filter' those of 'since'",
                     event->sampled->event.text);
    return state;
}

// On the first CPU that it is for. It stays disabled, so it takes no counter.
static int try_opening(RunningEvent *event, const Preparation *preparation) {
    FOR_EACH_CPU (cpu, &preparation->online) {
        PerfSpec spec;
        if (!running_spec_for(event, cpu, &spec))
            continue;
        if (event->sampled->event.tracepoint)
            instance_hold_tracepoint(event->running->owner, preparation, spec.attr.config);
        stream_complete_spec(&spec);
        CLEANUP(close_fd) int fd = perf_open_as_is(&spec, WHOLE_CPU(cpu), -1);
        return MIN(fd, 0);
    }
    return 0;
}

static EventState vet(const Running *running, const SelfCheck *check, Error *reason) {
    EventState state = STATE_COUNTING;
    FOR_EACH (event, running->events)
        if (state == STATE_COUNTING)
            state = refusal_vet(running->owner->setup->catalog.paths, check, &event->sampled->event,
                                reason);
    return state;
}

// Why this host can't run it, or NULL.
static const char *find_obstacle(const Running *running, const Preparation *preparation) {
    const Sampler *sampler = running->sampler;
    if (sampler->task.kind && !self_in_host_namespace("pid"))
        return "the event names its task by the host's pid; run in the host's pid namespace "
               "(hostPID, --pid=host)";
    if (sampler->process && !processes_share_our_pids(running->owner->setup->catalog.paths->procfs))
        return "the processes of its target are in another pid namespace; run in theirs (hostPID, "
               "--pid=host), or check --path.procfs";
    if (sampler->needs_cgroup && !preparation->tree->hierarchy.carries_perf_event)
        return "samples name the cgroups of the v1 hierarchy with perf_event; give that one as "
               "--path.cgroupfs";
    return NULL;
}

// Where no sweep can be had, it returns 0 with a remedy. A sweep sees only our own pid namespace.
static int try_sweeps(Running *running, const Preparation *preparation, const char **remedy,
                      Error *reason) {
    const Sampler *sampler = running->sampler;
    if (!self_in_host_namespace("pid")) {
        *remedy = "run in the host's pid namespace (hostPID, --pid=host)";
        return 0;
    }
    SweepSettings settings = {.frequency = sampler->off_cpu_rate,
                              .stack_size = sampler->stack_size,
                              .is_v1 = preparation->tree && preparation->tree->hierarchy.is_v1};
    int result = sleepers_open(&running->sleepers, settings, reason);
    if (result == 0 || refusal_is_transient(result))
        return result;
    log_debug("no sweeps for the sampler %s: %s", sampler->config->name.text, reason->message);
    *remedy =
        "use Linux 5.18 or later; on such a kernel, --log.level=debug says why it refuses sweeps";
    return 0;
}

static int open_off_cpu(Running *running, const Preparation *preparation, Error *reason) {
    uint64_t memory = config_of(running->owner)->stacks.max_memory;
    const char *remedy = NULL;
    int result = try_sweeps(running, preparation, &remedy, reason);
    if (remedy)
        result = off_cpu_open(&running->off_cpu, running->sampler->off_cpu_rate,
                              (uint32_t)MAX_SLEEPERS(memory), preparation->cpu_slots, reason);
    if (result == 0 && running->off_cpu)
        error_format(&running->owner->fallback,
                     "off-cpu counts each sleep when it ends, so hangs go unseen, and it costs at "
                     "every context switch; %s",
                     remedy);
    if (result < 0)
        checks_refuse(running, status_of_bpf_error(result), reason->message);
    return result;
}

static int try_sampler(Running *running, const Preparation *preparation, Error *error) {
    const Sampler *sampler = running->sampler;
    const Event *main = &sampler->main.event;
    Error reason = {""};
    EventState state = vet(running, &preparation->pmu->self_check, &reason);
    status_set(&running->owner->statuses, running->status, state, reason.message);
    running->status->was_refused = state == STATE_IMPLAUSIBLE;
    running->status->is_missing_tracepoint =
        main->is_missing_tracepoint ||
        (sampler->since && sampler->since->event.is_missing_tracepoint);
    const char *obstacle = find_obstacle(running, preparation);
    if (main->problem)
        checks_refuse(running, status_of_problem(main->problem), main->reason);
    else if (obstacle)
        checks_refuse(running, STATE_UNSUPPORTED, obstacle);
    if (running_is_refused(running))
        return 0;

    int result = dimensions_open(sampler->dimensions, main,
                                 sampler->since ? &sampler->since->event : NULL, &reason);
    if (result < 0)
        checks_refuse(running, STATE_FAILED, reason.message);
    FOR_EACH (event, running->events)
        if (result == 0 && (result = try_opening(event, preparation)) < 0)
            checks_refuse(running, explain(event, result, &reason), reason.message);
    if (result == 0 && sampler->off_cpu_rate)
        result = open_off_cpu(running, preparation, &reason);
    return refusal_is_transient(result)
               ? FAIL(error, result, "can't open %s: %s", main->text, reason.message)
               : 0;
}

// A sidecar that isn't the first process of its namespace shares that with its pod.
static void warn_of_unknown_names(const Sampler *sampler) {
    bool is_by_name = dimensions_have(sampler->dimensions, BY_COMM) ||
                      dimensions_have(sampler->dimensions, BY_PROCESS);
    if (!is_by_name || self_in_host_namespace("pid") || (sampler->keeps_to_pod && getpid() != 1))
        return;
    log_warn("the sampler %s can't name tasks outside the exporter's pid namespace, and calls them "
             "__unknown__; %s",
             sampler->config->name.text,
             sampler->keeps_to_pod ? "set shareProcessNamespace in the pod"
                                   : "run in the host's pid namespace (hostPID, --pid=host)");
}

int checks_try(Running *running, const Preparation *preparation, Error *error) {
    TRY(try_sampler(running, preparation, error));
    if (!running_is_refused(running))
        warn_of_unknown_names(running->sampler);
    return 0;
}

static EventState judge_probes(const Running *running, Error *reason) {
    FOR_EACH (event, running->events) {
        if (!event->sampled->event.probe || !event->source)
            continue;
        const char *text = "out of memory";
        EventState state = event->probe ? probe_state(event->probe, &text) : STATE_FAILED;
        if (state != STATE_COUNTING) {
            error_format(reason, "%s", text);
            return state;
        }
    }
    return STATE_COUNTING;
}

// With a frequency the kernel finds the period by trying, and throttles on the way; but not for a
// clock, whose period it knows.
static bool is_throttled(Running *running, uint64_t now_ns) {
    const Sampler *sampler = running->sampler;
    uint64_t seconds = (now_ns - running->throttles_since_ns) / NS_PER_SECOND;
    if (running->recent_throttles >= MAX_THROTTLES_PER_SECOND &&
        (sampler->period || perf_is_clock(&sampler->main.event.encodings.items[0].spec.attr)))
        running->unreliable_until_ns = now_ns + UNRELIABLE_NS;
    if (seconds > 0) {
        running->recent_throttles = 0;
        running->throttles_since_ns = now_ns;
    }
    return now_ns < running->unreliable_until_ns;
}

static bool is_starved(const Running *running) {
    FOR_EACH (event, running->events)
        for (int cpu = 0; event->source && cpu < running->owner->context->cpus.slot_count; cpu++)
            if (pmu_sampler_is_starved(event->source->events[cpu].perf))
                return true;
    return false;
}

// Schedstats can be switched on and off while we run.
static EventState judge(Running *running, uint64_t now_ns, Error *reason) {
    const Sampler *sampler = running->sampler;
    FOR_EACH (event, running->events)
        if (event->source && event->source->error)
            return explain(event, event->source->error, reason);
    EventState of_probes = judge_probes(running, reason);
    if (of_probes != STATE_COUNTING)
        return of_probes;
    int problem = sampler->request_device.kind ? block_requests_error(running->requests) : 0;
    if (problem < 0) {
        error_format(reason, "can't follow block requests: %s; trying again", strerror(-problem));
        return STATE_FAILED;
    }
    problem = running->sleepers ? sleepers_problem(running->sleepers) : 0;
    if (problem == -ETIMEDOUT) {
        error_format(reason, "a sweep over the threads has taken more than 2 s; see whether the "
                             "host swaps, or the exporter gets no CPU");
        return STATE_FAILED;
    }
    if (problem < 0) {
        error_format(reason, "can't sweep over the threads: %s; trying again", strerror(-problem));
        return STATE_FAILED;
    }
    const Members *members = running->target.members;
    if (sampler->process && process_scan_check(sampler->process->name.text,
                                               members ? members->problem : -ENOMEM, reason) < 0)
        return STATE_FAILED;
    if (is_throttled(running, now_ns)) {
        error_format(reason, "the kernel throttles the event, so its totals would be too low and "
                             "are withheld; sample less often, or raise "
                             "kernel.perf_event_max_sample_rate");
        return STATE_UNRELIABLE;
    }
    EventState state = vet(running, &running->owner->context->pmu->plan.self_check, reason);
    if (state != STATE_COUNTING || !is_starved(running))
        return state;
    error_format(reason, STARVED_REASON);
    return STATE_STARVED;
}

static void warn_of_interrupts(Running *running) {
    const Sampler *sampler = running->sampler;
    bool charges_tasks = sampler->needs_cgroup || sampler->process ||
                         dimensions_have(sampler->dimensions, BY_COMM) ||
                         dimensions_have(sampler->dimensions, BY_PROCESS);
    if (!charges_tasks || running->has_warned_of_interrupts)
        return;
    char who[128];
    snprintf(who, sizeof who, "the sampler %s", sampler->config->name.text);
    running->has_warned_of_interrupts = interrupts_warn(who, &sampler_first(sampler)->event,
                                                        running->hits, running->hits_in_interrupts);
}

static void update_status(Running *running) {
    Error reason = {""};
    EventState state = judge(running, monotonic_ns(), &reason);
    status_set(&running->owner->statuses, running->status, state, reason.message);
}

void checks_refresh(Running *running) {
    if (running_is_refused(running))
        return;
    update_status(running);
    warn_of_interrupts(running);
}

void checks_refresh_probes(Running *running) {
    FOR_EACH (event, running->events)
        if (event->probe)
            update_status(running);
}
