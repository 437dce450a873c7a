#include "collectors/linux/bpf/side_records.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/file.h"
#include "collectors/linux/host/self.h"
#include "collectors/linux/perf/syscall.h"

static const unsigned char program[] = {
#include "side_records.bpf.inc"
};

struct SideRecorder {
    BpfObject object;
    bool is_sharing;
};

// Workers load and close the objects.
static pthread_mutex_t plans_lock = PTHREAD_MUTEX_INITIALIZER;
static int plans_fd = -1;
static size_t plans_users;

int plans_share(const BpfObject *object, bool *is_sharing) {
    pthread_mutex_lock(&plans_lock);
    if (plans_users == 0)
        plans_fd = bpf_map_create(BPF_MAP_TYPE_HASH, "runtime_plans", sizeof(uint32_t),
                                  sizeof(RuntimePlan), MAX_PLANS, NULL);
    int fd = plans_fd;
    *is_sharing = fd >= 0;
    plans_users += *is_sharing;
    pthread_mutex_unlock(&plans_lock);
    return fd < 0 ? fd : bpf_map__reuse_fd(object_map(object, "runtime_plans"), fd);
}

void plans_unshare(bool *is_sharing) {
    pthread_mutex_lock(&plans_lock);
    if (*is_sharing && --plans_users == 0)
        close_fd(&plans_fd);
    *is_sharing = false;
    pthread_mutex_unlock(&plans_lock);
}

static int map_fd(const SideRecorder *self, const char *name) {
    return bpf_map__fd(object_map(&self->object, name));
}

static int set_pid_namespace(const SideRecorder *self) {
    enum { KERNEL_MINOR_BITS = 20 };
    struct stat status;
    if (self_in_host_namespace("pid"))
        return 0;
    if (stat("/proc/self/ns/pid", &status) < 0)
        return last_error();
    PidNamespace own = {.device = major(status.st_dev) << KERNEL_MINOR_BITS | minor(status.st_dev),
                        .inode = status.st_ino};
    return bpf_map_update_elem(map_fd(self, "pid_namespace"), &(uint32_t){0}, &own, BPF_ANY);
}

static int load(SideRecorder *self, size_t cpu_slots, Error *error) {
    TRY(object_open(&self->object, program, sizeof program, error));
    bpf_map__set_max_entries(object_map(&self->object, "outputs"), (uint32_t)cpu_slots);
    int result = plans_share(&self->object, &self->is_sharing);
    if (result < 0)
        return object_explain(result, error);
    TRY(object_load(&self->object, error));
    result = set_pid_namespace(self);
    return result < 0 ? object_explain(result, error) : 0;
}

int side_recorder_open(SideRecorder **recorder, size_t cpu_slots, Error *error) {
    SideRecorder *self = calloc(1, sizeof *self);
    if (!self)
        return FAIL_NO_MEMORY(error);
    int result = load(self, cpu_slots, error);
    if (result < 0)
        side_recorder_close(self);
    else
        *recorder = self;
    return result;
}

void side_recorder_close(SideRecorder *self) {
    if (!self)
        return;
    object_close(&self->object);
    plans_unshare(&self->is_sharing);
    free(self);
}

int side_recorder_route(const SideRecorder *self, int cpu, int event_fd) {
    return bpf_map_update_elem(map_fd(self, "outputs"), &cpu, &event_fd, BPF_ANY);
}

int side_recorder_hook(const SideRecorder *self, int event_fd) {
    return perf_sys_ioctl(event_fd, PERF_EVENT_IOC_SET_BPF,
                          (unsigned long)object_program(&self->object, "on_sample"));
}

int side_recorder_plan(const SideRecorder *self, uint32_t pid, const RuntimePlan *plan) {
    int fd = map_fd(self, "runtime_plans");
    return plan ? bpf_map_update_elem(fd, &pid, plan, BPF_ANY) : bpf_map_delete_elem(fd, &pid);
}
