// Stands in for off-CPU sampling, side records and the counting of stalls in a build without BPF.
#include "collectors/linux/bpf/off_cpu.h"
#include "collectors/linux/bpf/side_records.h"
#include "collectors/linux/bpf/stalls.h"
#include "collectors/linux/bpf/sweep.h"

int off_cpu_open(UNUSED OffCpu **off_cpu, UNUSED uint64_t rate, UNUSED uint32_t max_sleepers,
                 UNUSED size_t cpu_slots, Error *error) {
    return FAIL(error, -ENOTSUP,
                "this build has no BPF; install libbpf and clang, and build again");
}

void off_cpu_close(UNUSED OffCpu **off_cpu) {
}

int off_cpu_route(UNUSED OffCpu *off_cpu, UNUSED int cpu, UNUSED int event_fd,
                  UNUSED uint64_t event_id) {
    return -ENOTSUP;
}

uint64_t off_cpu_take_lost(UNUSED OffCpu *off_cpu) {
    return 0;
}

int sweeper_open(UNUSED Sweeper **sweeper, UNUSED SweepSettings settings, Error *error) {
    return off_cpu_open(NULL, 0, 0, 0, error);
}

void sweeper_close(UNUSED Sweeper *self) {
}

int sweeper_run(UNUSED Sweeper *self, UNUSED int hurry_fd) {
    return -ENOTSUP;
}

SweepProgress sweeper_deliver(UNUSED Sweeper *self, UNUSED SweepObserver observer) {
    return (SweepProgress){0};
}

void sweeper_set_limits(UNUSED Sweeper *self, UNUSED const CpuSet *excluded,
                        UNUSED bool may_remember_more) {
}

void sweeper_copy_again(UNUSED Sweeper *self, UNUSED uint32_t tid) {
}

int side_recorder_open(UNUSED SideRecorder **recorder, UNUSED size_t cpu_slots, Error *error) {
    return off_cpu_open(NULL, 0, 0, 0, error);
}

void side_recorder_close(UNUSED SideRecorder *self) {
}

int side_recorder_route(UNUSED const SideRecorder *self, UNUSED int cpu, UNUSED int event_fd) {
    return -ENOTSUP;
}

int side_recorder_hook(UNUSED const SideRecorder *self, UNUSED int event_fd) {
    return -ENOTSUP;
}

int side_recorder_plan(UNUSED const SideRecorder *self, UNUSED uint32_t pid,
                       UNUSED const RuntimePlan *plan) {
    return -ENOTSUP;
}

int stall_counter_drain(UNUSED StallCounter *counter, UNUSED StallRowTaker *take,
                        UNUSED void *data) {
    return -ENOTSUP;
}
