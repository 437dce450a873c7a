// libpfm4's header has its own perf_event_attr, so no other file may include it. The fields used
// here are at the start, where the two can't differ.
#include <perfmon/pfmlib_perf_event.h>
#include <pthread.h>

#include "collectors/linux/events/vendor.h"

// libpfm4 has global state and no lock of its own.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

// Its tables take memory and time, so they are set up only when a name gets this far.
static bool is_ready(void) {
    return pfm_initialize() == PFM_SUCCESS;
}

// It also imitates the kernel's generic events, and can be made to encode for absent PMUs.
static bool is_real_pmu(pfm_pmu_t id, pfm_pmu_info_t *pmu) {
    *pmu = (pfm_pmu_info_t){.size = sizeof *pmu};
    return pfm_get_pmu_info(id, pmu) == PFM_SUCCESS && pmu->is_present &&
           pmu->type != PFM_PMU_TYPE_OS_GENERIC;
}

static bool encode(const char *name, struct perf_event_attr *attr) {
    struct perf_event_attr encoded = {.size = sizeof encoded}; // or it stops before config2
    pfm_perf_encode_arg_t request = {.attr = &encoded, .size = sizeof request};
    pfm_event_info_t event = {.size = sizeof event};
    pfm_pmu_info_t pmu;
    if (!is_ready() ||
        pfm_get_os_event_encoding(name, PFM_PLM0 | PFM_PLM3, PFM_OS_PERF_EVENT, &request) !=
            PFM_SUCCESS ||
        pfm_get_event_info(request.idx, PFM_OS_NONE, &event) != PFM_SUCCESS ||
        !is_real_pmu(event.pmu, &pmu))
        return false;
    attr->type = encoded.type;
    attr->config = encoded.config;
    attr->config1 = encoded.config1;
    attr->config2 = encoded.config2;
    // Its own way to name a mode, as in EVENT:u=1.
    attr->exclude_user = encoded.exclude_user;
    attr->exclude_kernel = encoded.exclude_kernel;
    attr->exclude_hv = encoded.exclude_user || encoded.exclude_kernel;
    return true;
}

bool vendor_find(const char *name, struct perf_event_attr *attr) {
    pthread_mutex_lock(&lock);
    bool is_known = encode(name, attr);
    pthread_mutex_unlock(&lock);
    return is_known;
}

static void visit_event(const char *pmu, int index, NameVisitor *visit, void *data) {
    pfm_event_info_t event = {.size = sizeof event};
    if (pfm_get_event_info(index, PFM_OS_NONE, &event) != PFM_SUCCESS)
        return;
    bool has_umasks = false;
    for (int i = 0; i < event.nattrs; i++) {
        pfm_event_attr_info_t umask = {.size = sizeof umask};
        if (pfm_get_event_attr_info(index, i, PFM_OS_NONE, &umask) != PFM_SUCCESS ||
            umask.type != PFM_ATTR_UMASK)
            continue;
        char name[256];
        snprintf(name, sizeof name, "%s.%s", event.name, umask.name);
        visit(pmu, name, data);
        has_umasks = true;
    }
    if (!has_umasks)
        visit(pmu, event.name, data);
}

void vendor_each_name(NameVisitor *visit, void *data) {
    pthread_mutex_lock(&lock);
    for (pfm_pmu_t id = PFM_PMU_NONE; is_ready() && id < PFM_PMU_MAX; id++) {
        pfm_pmu_info_t pmu;
        if (!is_real_pmu(id, &pmu) || pmu.type != PFM_PMU_TYPE_CORE)
            continue;
        for (int index = pmu.first_event; index != -1; index = pfm_get_event_next(index))
            visit_event(VENDOR_SOURCE, index, visit, data);
    }
    pthread_mutex_unlock(&lock);
}
