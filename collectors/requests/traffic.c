#include "collectors/requests/traffic.h"

#include <arpa/inet.h>
#include <math.h>

#include "base/clock.h"
#include "base/text.h"
#include "collectors/core/request_observer.h"
#include "collectors/core/workloads/naming.h"

static const double classic_bounds[] = {0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10};

// Native buckets grow by the root of 2, from 8 microseconds to 2 minutes.
enum { NATIVE_SCHEMA = 1 };
#define SHORTEST_SECONDS 0x1p-17
#define LONGEST_SECONDS 0x1p7

// A peer's time is weighed as if it came in calls of about this length.
#define CALL_NS 5e7

enum { ADDRESS_SIZE = INET6_ADDRSTRLEN + sizeof "[]:65535" };

// The series that every workload has from the start.
enum { UNTIMED_AS_SERVER = UNTIMED, UNTIMED_AS_CLIENT, FIXED_SERIES };

static const struct {
    size_t family;
    const char *side;
} fixed_series[FIXED_SERIES] = {
    [REQUESTS] = {.family = REQUESTS},
    [UNANSWERED] = {.family = UNANSWERED},
    [UNTIMED_AS_SERVER] = {.family = UNTIMED, .side = "server"},
    [UNTIMED_AS_CLIENT] = {.family = UNTIMED, .side = "client"},
};

typedef struct {
    WorkloadNote note;
    Series *series[FIXED_SERIES];
    TopSeries peers;
} Traffic;

void traffic_set_cell_limits(RequestsPlan *plan) {
    plan->layout = histogram_layout(classic_bounds, ARRAY_SIZE(classic_bounds), NATIVE_SCHEMA,
                                    SHORTEST_SECONDS, LONGEST_SECONDS);
    histogram_cell_limits(&plan->layout, plan->cell_limits_ns, ARRAY_SIZE(plan->cell_limits_ns));
}

void traffic_declare(Instance *self) {
    RequestsPlan *plan = self->state;
    const FamilySpec specs[REQUEST_FAMILIES] = {
        [REQUESTS] = {.name = "perf_cgroup_request_seconds",
                      .type = METRIC_HISTOGRAM,
                      .unit = "seconds",
                      .help = "Time from a request's last bytes to the first of its reply.",
                      .layout = &plan->layout},
        [UNANSWERED] = {.name = "perf_cgroup_unanswered_requests",
                        .type = METRIC_COUNTER,
                        .help =
                            "Requests whose connection ended after 0.1 s or more without a reply."},
        [UNTIMED] = {.name = "perf_cgroup_untimed_exchanges",
                     .type = METRIC_COUNTER,
                     .help = "Exchanges that were left out, as their time is no request's."},
        [CALLS] = {.name = "perf_cgroup_calls",
                   .type = METRIC_COUNTER,
                   .help = "Requests that the cgroup has made, by their server."},
        [CALL_SECONDS] = {.name = "perf_cgroup_call_seconds",
                          .type = METRIC_COUNTER,
                          .unit = "seconds",
                          .help = "Time that the cgroup waited for replies, by their server."}};
    for (size_t i = 0; i < REQUEST_FAMILIES; i++)
        plan->families[i] = instance_declare(self, specs[i]);
}

void traffic_set_peer_rules(Instance *self) {
    RequestsPlan *plan = self->state;
    plan->peer_rules = (TopRules){.store = &self->context->store,
                                  .family = plan->families[CALL_SECONDS]->family,
                                  .tally_family = plan->families[CALLS]->family,
                                  .label = "peer",
                                  .slots = ((const RequestsSettings *)self->settings)->max_peers,
                                  .counts_per_unit = 1e9,
                                  .grain = CALL_NS};
}

size_t traffic_series_count(const RequestsSettings *settings) {
    size_t buckets_and_count = ARRAY_SIZE(classic_bounds) + 2;
    return FIXED_SERIES + buckets_and_count + 2 * (settings->max_peers + 1);
}

static void close_traffic(Instance *self, Traffic *traffic) {
    const RequestsPlan *plan = self->state;
    if (!traffic)
        return;
    top_series_close(&traffic->peers, &plan->peer_rules);
    for (size_t i = 0; i < FIXED_SERIES; i++)
        store_leave(&self->context->store, &traffic->series[i]);
    free(traffic);
}

static Traffic *open_traffic(Instance *self, Workload *workload) {
    const RequestsPlan *plan = self->state;
    Traffic *traffic = calloc(1, sizeof *traffic);
    if (!traffic)
        return NULL;
    double now = unix_time_seconds();
    bool is_whole =
        top_series_open(&traffic->peers, &plan->peer_rules, &workload->subject, now) == 0;
    for (size_t i = 0; i < FIXED_SERIES && is_whole; i++) {
        traffic->series[i] =
            store_hold(&self->context->store, plan->families[fixed_series[i].family]->family,
                       &workload->subject, LABELS({"side", fixed_series[i].side}), now);
        is_whole = traffic->series[i];
    }
    if (is_whole)
        return traffic;
    close_traffic(self, traffic);
    return NULL;
}

int traffic_open(Instance *self, Workload *workload) {
    const RequestsPlan *plan = self->state;
    if (workload_note(workload, &plan->observer))
        return 0;
    Traffic *traffic = open_traffic(self, workload);
    if (!traffic)
        return -ENOMEM;
    workload_add_note(workload, &plan->observer, &traffic->note);
    return 0;
}

void traffic_close(Instance *self, Workload *workload) {
    const RequestsPlan *plan = self->state;
    close_traffic(self, workload_take_note(workload, &plan->observer));
}

static const char *format_address(const ExchangeKey *key, char text[ADDRESS_SIZE]) {
    if (!key->port)
        return NULL;
    struct in6_addr address;
    memcpy(&address, key->address, sizeof address);
    char host[INET6_ADDRSTRLEN];
    if (IN6_IS_ADDR_V4MAPPED(&address))
        snprintf(text, ADDRESS_SIZE, "%s:%u",
                 inet_ntop(AF_INET, &key->address[3], host, sizeof host), ntohs(key->port));
    else
        snprintf(text, ADDRESS_SIZE, "[%s]:%u", inet_ntop(AF_INET6, &address, host, sizeof host),
                 ntohs(key->port));
    return text;
}

// Without labels if the server can't or may not be named. They may be those in `*made`.
static Peer find_peer(const Workloads *workloads, uint64_t cgroup_id, Labels **made) {
    Cgroup *cgroup = index_find(&workloads->index, cgroup_id);
    const Workload *workload = cgroup ? workloads_owner(workloads, cgroup) : NULL;
    if (workload && !text_equal(workload->path, "/"))
        return (Peer){.path = workload->path, .labels = workload->subject.labels};
    if (!cgroup || text_equal(cgroup->path, "/"))
        return (Peer){0};
    return (Peer){.path = cgroup->path, .labels = workloads_name_outsider(workloads, cgroup, made)};
}

static void add_calls(Instance *self, const Workload *workload, Traffic *traffic,
                      const ExchangeKey *key, const ExchangeSum *sum) {
    const RequestsPlan *plan = self->state;
    CLEANUP(labels_free) Labels *made = NULL;
    CLEANUP(buffer_free) Buffer text = {0};
    char address[ADDRESS_SIZE];
    Peer peer = find_peer(workload->workloads, key->peer_cgroup_id, &made);
    if (!peer.labels)
        peer = (Peer){.address = format_address(key, address)};
    const char *name = peer.labels ? naming_short_name(peer.labels, &text) : peer.address;
    top_series_add_tallied(&traffic->peers, &plan->peer_rules, name, (double)MAX(sum->ns, 1),
                           sum->count);
    const RequestObserver *observer = self->context->request_observer;
    if (observer && name)
        observer->add_calls(observer->data, workload, &peer, sum->count, sum->ns);
}

static RequestTimes times_of(const ExchangeSum *sum) {
    double mean = ns_to_seconds(sum->ns) / (double)MAX(sum->count, 1);
    return (RequestTimes){.requests = sum->count,
                          .request_ns = sum->ns,
                          .request_bytes = sum->bytes,
                          .log_seconds = (double)sum->count * log(fmax(mean, SHORTEST_SECONDS))};
}

static void add_sum(Instance *self, const Workload *workload, Traffic *traffic,
                    const ExchangeKey *key, const ExchangeSum *sum) {
    const RequestsPlan *plan = self->state;
    RequestTimes times = {0};
    switch ((ExchangeKind)key->kind) {
    case EXCHANGE_SERVED: {
        uint64_t limit_ns = plan->cell_limits_ns[MIN(key->cell, WAIT_CELLS - 2)];
        histogram_observe(traffic->series[REQUESTS]->histogram, ns_to_seconds(limit_ns),
                          sum->count);
        series_add(traffic->series[REQUESTS], (double)sum->ns, 1e9);
        times = times_of(sum);
        break;
    }
    case EXCHANGE_UNANSWERED:
        series_add(traffic->series[UNANSWERED], (double)sum->count, 1);
        times = times_of(sum);
        times.unanswered = sum->count;
        break;
    case EXCHANGE_HANGING:
        times.hanging_ns = sum->ns;
        break;
    case EXCHANGE_UNREAD:
        times.unread_ns = sum->ns;
        break;
    case EXCHANGE_OUT_OF_TURN:
        times.out_of_turn = sum->count;
        break;
    case EXCHANGE_UNTIMED_SERVED:
        series_add(traffic->series[UNTIMED_AS_SERVER], (double)sum->count, 1);
        times.untimed_requests = sum->count;
        break;
    case EXCHANGE_UNTIMED_CALLED:
        series_add(traffic->series[UNTIMED_AS_CLIENT], (double)sum->count, 1);
        times.untimed_calls = sum->count;
        break;
    case EXCHANGE_CALLED:
        add_calls(self, workload, traffic, key, sum);
        return;
    }
    const RequestObserver *observer = self->context->request_observer;
    if (observer)
        observer->add_times(observer->data, workload, &times);
}

// The index keeps a removed cgroup for some seconds, so a workload that lingers gets its last sums.
void traffic_add(void *instance, const ExchangeKey *key, const ExchangeSum *sum) {
    Instance *self = instance;
    const RequestsPlan *plan = self->state;
    const Workloads *workloads = self->context->workloads;
    Cgroup *cgroup = index_find(&workloads->index, key->cgroup_id);
    Workload *workload = cgroup ? workloads_owner(workloads, cgroup) : NULL;
    for (; workload; workload = workloads_parent(workload)) {
        Traffic *kept = workload_note(workload, &plan->observer);
        Traffic *traffic = kept ?: open_traffic(self, workload);
        if (traffic)
            add_sum(self, workload, traffic, key, sum);
        else
            self->read_errors++;
        if (!kept)
            close_traffic(self, traffic);
    }
}

void traffic_settle(Instance *self) {
    const RequestsPlan *plan = self->state;
    FOR_EACH_WORKLOAD (workload, self->context->workloads) {
        Traffic *traffic = workload_note(workload, &plan->observer);
        if (traffic)
            top_series_settle(&traffic->peers, &plan->peer_rules);
    }
}
