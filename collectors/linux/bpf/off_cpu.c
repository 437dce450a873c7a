#include "collectors/linux/bpf/off_cpu.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/job.h"
#include "collectors/linux/bpf/object.h"
#include "collectors/linux/bpf/reasons.h"

static const unsigned char program[] = {
#include "off_cpu.bpf.inc"
};

struct OffCpu {
    Job closing;
    BpfObject object;
    uint64_t lost;
    uint64_t event_ids[]; // by CPU
};

static int map_fd(const OffCpu *self, const char *name) {
    return bpf_map__fd(object_map(&self->object, name));
}

static struct bpf_program *program_named(const OffCpu *self, const char *name) {
    return bpf_object__find_program_by_name(self->object.libbpf, name);
}

static int attach_kprobe(OffCpu *self, Error *error) {
    // GCC renames it when it drops an argument.
    static const char *const names[] = {"finish_task_switch.isra.0", "finish_task_switch"};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        struct bpf_link *link =
            bpf_program__attach_kprobe(program_named(self, "on_resume_probed"), true, names[i]);
        if (link) {
            self->object.links[self->object.link_count++] = link;
            return 0;
        }
    }
    return FAIL(error, last_error(),
                "before Linux 6.16, off-cpu takes a kprobe on finish_task_switch, which is refused "
                "(%s); use a kernel with CONFIG_KPROBE_EVENTS, or a later one",
                strerror(errno));
}

static int start(OffCpu *self, uint64_t rate, uint32_t max_sleepers, size_t cpu_slots,
                 Error *error) {
    TRY(object_open(&self->object, program, sizeof program, error));
    bool has_tracepoint = libbpf_find_vmlinux_btf_id("sched_exit_tp", BPF_TRACE_RAW_TP) > 0;
    bpf_program__set_autoload(program_named(self, "on_resume"), has_tracepoint);
    bpf_program__set_autoload(program_named(self, "on_resume_probed"), !has_tracepoint);
    bpf_map__set_max_entries(object_map(&self->object, "sleeps"), max_sleepers);
    bpf_map__set_max_entries(object_map(&self->object, "outputs"), (uint32_t)cpu_slots);
    ProgramSettings settings = {0};
    reasons_configure(&settings);
    TRY(object_configure(&self->object, &settings, error));
    TRY(object_load(&self->object, error));
    if (!has_tracepoint)
        TRY(attach_kprobe(self, error));
    OffCpuPace pace = {.interval_ns = NS_PER_SECOND / rate};
    int result = bpf_map_update_elem(map_fd(self, "pace"), &(uint32_t){0}, &pace, BPF_ANY);
    return result < 0 ? object_explain(result, error) : 0;
}

static void unload(Job *job) {
    object_close(&((OffCpu *)job)->object);
}

static void release(Job *job) {
    free(job);
}

int off_cpu_open(OffCpu **off_cpu, uint64_t rate, uint32_t max_sleepers, size_t cpu_slots,
                 Error *error) {
    OffCpu *self = calloc(1, sizeof *self + cpu_slots * sizeof *self->event_ids);
    if (!self)
        return FAIL_NO_MEMORY(error);
    self->closing = (Job){.run = unload, .done = release};
    int result = start(self, rate, max_sleepers, cpu_slots, error);
    if (result == 0) {
        *off_cpu = self;
        return 0;
    }
    unload(&self->closing);
    free(self);
    return result;
}

void off_cpu_close(OffCpu **off_cpu) {
    OffCpu *self = *off_cpu;
    *off_cpu = NULL;
    if (!self || job_start(&self->closing) == 0)
        return;
    unload(&self->closing);
    free(self);
}

int off_cpu_route(OffCpu *off_cpu, int cpu, int event_fd, uint64_t event_id) {
    if (off_cpu->event_ids[cpu] == event_id)
        return 0;
    TRY(bpf_map_update_elem(map_fd(off_cpu, "outputs"), &cpu, &event_fd, BPF_ANY));
    off_cpu->event_ids[cpu] = event_id;
    return 0;
}

uint64_t off_cpu_take_lost(OffCpu *off_cpu) {
    OffCpuPace pace = {.lost = off_cpu->lost};
    bpf_map_lookup_elem(map_fd(off_cpu, "pace"), &(uint32_t){0}, &pace);
    uint64_t lost = pace.lost - off_cpu->lost;
    off_cpu->lost = pace.lost;
    return lost;
}
