#include "collectors/linux/perf/cpu_watch.h"

#include <errno.h>
#include <linux/netlink.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/macros.h"
#include "collectors/linux/host/cpus.h"
#include "collectors/linux/perf/group.h"

// Whether the sentinel's clock has stopped, as it does for good when its CPU goes offline.
static bool has_died(CpuSlot *slot) {
    Reading first;
    Reading second;
    if (slot->sentinel_fd < 0 || perf_group_read(&slot->sentinel_fd, 1, &first) < 0)
        return false;
    // Each read interrupts that CPU, so look again only if the clock has fallen behind ours.
    uint64_t lag_ns = monotonic_ns() - first.enabled_ns;
    bool kept_pace = (int64_t)(lag_ns - slot->sentinel_lag_ns) < (int64_t)NS_PER_MS / 10;
    slot->sentinel_lag_ns = lag_ns;
    if (kept_pace)
        return false;
    for (int tries = 0; tries < 3; tries++)
        if (perf_group_read(&slot->sentinel_fd, 1, &second) < 0 ||
            second.enabled_ns != first.enabled_ns)
            return false;
    return true;
}

// A CPU shows as online a moment before perf takes events for it.
static bool arm_sentinel(CpuSlot *slot, int cpu) {
    static const PerfSpec dummy = {
        .attr = {.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY}};
    int result = perf_group_open(&dummy, 1, WHOLE_CPU(cpu), &slot->sentinel_fd);
    slot->sentinel_lag_ns = monotonic_ns();
    return result != -ENODEV;
}

static void update_slot(CpuWatch *cpus, int cpu, bool is_online, bool thoroughly) {
    CpuSlot *slot = &cpus->slots[cpu];
    if (slot->generation && (!is_online || (thoroughly && has_died(slot)))) {
        close_fd(&slot->sentinel_fd);
        slot->generation = 0;
        cpus->version++;
    }
    if (!slot->generation && is_online && arm_sentinel(slot, cpu))
        slot->generation = ++cpus->version;
    if (!slot->generation)
        return;
    cpuset_add(&cpus->online, cpu);
    cpus->seen_count = MAX(cpus->seen_count, cpu + 1);
}

static void update_slots(CpuWatch *cpus, const CpuSet *online, bool thoroughly) {
    cpus->version += !cpuset_equal(online, &cpus->host_online);
    cpus->host_online = *online;
    cpus->online = (CpuSet){0};
    CpuSet wanted = cpuset_without(online, &cpus->excluded);
    for (int cpu = 0; cpu < cpus->slot_count; cpu++)
        update_slot(cpus, cpu, cpuset_has(&wanted, cpu), thoroughly);
}

int cpu_watch_open(CpuWatch *cpus, const HostPaths *paths, const CpuSet *excluded, Error *error) {
    *cpus = (CpuWatch){.paths = paths, .excluded = *excluded};
    CpuSet online;
    int result = cpus_read(paths, "online", &online);
    if (result < 0)
        return FAIL(error, result,
                    "can't read %s/devices/system/cpu/online: %s; check --path.sysfs", paths->sysfs,
                    strerror(-result));
    CpuSet possible = online;
    cpus_read(paths, "possible", &possible);
    int count = 0;
    for (int cpu = 0; cpu < MAX_CPUS; cpu++)
        if (cpuset_has(&possible, cpu) || cpuset_has(&online, cpu))
            count = cpu + 1;
    if (!(cpus->slots = calloc((size_t)count, sizeof *cpus->slots)))
        return FAIL_NO_MEMORY(error);
    for (int cpu = 0; cpu < count; cpu++)
        cpus->slots[cpu].sentinel_fd = -1;
    cpus->slot_count = count;
    update_slots(cpus, &online, false);
    return 0;
}

void cpu_watch_update(CpuWatch *cpus, bool thoroughly) {
    CpuSet online;
    if (cpus_read(cpus->paths, "online", &online) == 0)
        update_slots(cpus, &online, thoroughly);
}

void cpu_watch_close(CpuWatch *cpus) {
    for (int cpu = 0; cpu < cpus->slot_count; cpu++)
        close_fd(&cpus->slots[cpu].sentinel_fd);
    free(cpus->slots);
}

int uevents_open(void) {
    struct sockaddr_nl from_kernel = {.nl_family = AF_NETLINK, .nl_groups = 1};
    int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_KOBJECT_UEVENT);
    if (fd >= 0 && bind(fd, (struct sockaddr *)&from_kernel, sizeof from_kernel) < 0)
        close_fd(&fd);
    return fd;
}

bool uevents_mention_cpu(int fd) {
    static const char path[] = "@/devices/system/cpu/";
    bool mentioned = false;
    char message[128];
    for (ssize_t length; (length = recv(fd, message, sizeof message, 0)) >= 0 || errno == ENOBUFS;)
        mentioned |= length < 0 || memmem(message, (size_t)length, path, sizeof path - 1);
    return mentioned;
}
