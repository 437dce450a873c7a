// The requests collector: how long each cgroup takes to answer on its sockets, and how long it
// waits for which server. This file runs the programs.
#include "base/log.h"
#include "collectors/core/counting/refusal.h"
#include "collectors/requests/traffic.h"
#include "config/schema.h"

static const Field fields[] = {
    FIELD("enabled", type_bool, RequestsSettings, enabled),
    FIELD("max_peers", type_number, RequestsSettings, max_peers, .max = 100),
    FIELD("max_sockets", type_count, RequestsSettings, max_sockets, .max = 1 << 22),
    {0},
};

static void set_defaults(void *settings, UNUSED Arena *arena, UNUSED bool is_sidecar) {
    *(RequestsSettings *)settings = (RequestsSettings){.max_peers = 5, .max_sockets = 65536};
}

static Capabilities requests_needs(UNUSED const Config *config, UNUSED const Catalog *catalog,
                                   UNUSED bool at_start) {
    return CAPABILITY(CAP_BPF);
}

#if HAVE_BPF
typedef struct {
    RequestsPlan plan;
    BpfRequests programs; // all zeros until it starts, if it keeps the running ones
    int refusal;          // why the programs aren't loaded, or 0
    int failure;          // why some cgroup has no series, or 0
    bool has_reported_drops;
} RequestsCollector;

// The programs that run know the open sockets, so they are kept if they can be.
static int load(Instance *self, const Preparation *preparation, Error *error) {
    RequestsCollector *state = self->state;
    const RequestsSettings *settings = self->settings;
    const Instance *old = preparation->old;
    if (old && !((const RequestsCollector *)old->state)->refusal &&
        ((const RequestsSettings *)old->settings)->max_sockets == settings->max_sockets)
        return 0;
    ProgramSettings fixed = {.is_v1 = preparation->tree->hierarchy.is_v1};
    memcpy(fixed.cell_limits_ns, state->plan.cell_limits_ns, sizeof fixed.cell_limits_ns);
    return bpf_requests_load(&state->programs, &fixed, (uint32_t)settings->max_sockets, error);
}

static int requests_prepare(Instance *self, const Preparation *preparation, Error *error) {
    RequestsCollector *state = self->state;
    self->engine = "bpf";
    traffic_set_cell_limits(&state->plan);
    EventStatus *status = status_entry(&self->statuses, "request_seconds", "requests");
    int result = status ? load(self, preparation, error) : FAIL_NO_MEMORY(error);
    if (!status || refusal_is_transient(result))
        return result;
    state->refusal = result;
    if (result < 0) {
        bpf_requests_close(&state->programs);
        status_set(&self->statuses, status, status_of_bpf_error(result), error->message);
    } else {
        traffic_declare(self);
    }
    return 0;
}

static void on_appear(void *data, Workload *workload) {
    RequestsCollector *state = ((Instance *)data)->state;
    state->failure = traffic_open(data, workload) ?: state->failure;
}

static void on_vanish(void *data, Workload *workload) {
    traffic_close(data, workload);
}

static void ignore(UNUSED void *data, UNUSED const ExchangeKey *key,
                   UNUSED const ExchangeSum *sum) {
}

static void requests_start(Instance *self, Instance *old) {
    RequestsCollector *state = self->state;
    if (state->refusal)
        return;
    if (!state->programs.globals)
        SWAP(state->programs, ((RequestsCollector *)old->state)->programs);
    else if (old) // which has counted the same exchanges
        bpf_requests_drain(&state->programs, ignore, NULL);
    traffic_set_peer_rules(self);
    state->plan.observer = (Observer){.data = self,
                                      .series = traffic_series_count(self->settings),
                                      .needs_all_cgroups = true,
                                      .appear = on_appear,
                                      .vanish = on_vanish};
    workloads_observe(self->context->workloads, &state->plan.observer);
    FOR_EACH_WORKLOAD (workload, self->context->workloads)
        on_appear(self, workload);
}

static int drain(Instance *self) {
    RequestsCollector *state = self->state;
    int result = bpf_requests_drain(&state->programs, traffic_add, self);
    if (result < 0)
        self->read_errors++;
    uint64_t sockets = BPF_REQUESTS_TAKE(&state->programs, dropped_sockets);
    self->context->limits.kinds[LIMIT_BPF_MAP].dropped +=
        sockets + BPF_REQUESTS_TAKE(&state->programs, dropped_sums);
    if (sockets > 0 && !state->has_reported_drops)
        log_warn("requests collector: the host has more than %u connected sockets, and the rest "
                 "aren't timed; raise collectors.requests.max_sockets",
                 state->programs.max_sockets);
    state->has_reported_drops |= sockets > 0;
    return result;
}

// Sums name the cgroups of tasks, which can be placed only for some seconds after their removal.
static void requests_refresh(Instance *self, bool for_scrape) {
    RequestsCollector *state = self->state;
    if (state->refusal)
        return;
    if (!for_scrape)
        drain(self);
    if (!state->failure)
        return;
    state->failure = 0;
    FOR_EACH_WORKLOAD (workload, self->context->workloads)
        on_appear(self, workload);
}

static int requests_read(Instance *self) {
    RequestsCollector *state = self->state;
    TRY(state->refusal);
    int result = bpf_requests_visit(&state->programs);
    result = drain(self) ?: result;
    traffic_settle(self);
    return result ?: state->failure;
}

static void requests_close(Instance *self) {
    RequestsCollector *state = self->state;
    bpf_requests_close(&state->programs);
    if (state->plan.observer.data)
        FOR_EACH_WORKLOAD (workload, self->context->workloads)
            traffic_close(self, workload);
    workloads_leave(&state->plan.observer);
}
#else
static int requests_prepare(UNUSED Instance *self, UNUSED const Preparation *preparation,
                            Error *error) {
    return FAIL(error, -ENOTSUP,
                "this build has no BPF; install libbpf and clang, and build again");
}
#endif

const Collector requests_collector = {
    .section = {"requests", fields, sizeof(RequestsSettings), set_defaults},
    .uses_workloads = always,
    .needs = requests_needs,
    .prepare = requests_prepare,
#if HAVE_BPF
    .state_size = sizeof(RequestsCollector),
    .opens_no_events = true,
    .start = requests_start,
    .refresh = requests_refresh,
    .read = requests_read,
    .close = requests_close,
#endif
};
