#include "collectors/linux/bpf/scheduler.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <sys/syscall.h>

enum { MIN_TASKS = 65536, TASKS_PER_CPU = 2048, KERNEL_STACK_BYTES = 16384 };

static const unsigned char program[] = {
#include "scheduler.bpf.inc"
};

// What a task that sleeps in each call waits for.
static const uint8_t syscall_reasons[MAX_SYSCALLS] = {
    [SYS_fsync] = BLOCKED_DISK,
    [SYS_fdatasync] = BLOCKED_DISK,
    [SYS_msync] = BLOCKED_DISK,
    [SYS_sync] = BLOCKED_DISK,
    [SYS_syncfs] = BLOCKED_DISK,
    [SYS_sync_file_range] = BLOCKED_DISK,

    [SYS_fcntl] = BLOCKED_LOCK,
    [SYS_flock] = BLOCKED_LOCK,

    [SYS_futex] = BLOCKED_FUTEX,
    [SYS_futex_waitv] = BLOCKED_FUTEX,
    [455] = BLOCKED_FUTEX, // futex_wait, which Debian 12's headers don't have
    [SYS_semop] = BLOCKED_FUTEX,
    [SYS_semtimedop] = BLOCKED_FUTEX,

    [SYS_accept] = BLOCKED_NETWORK,
    [SYS_accept4] = BLOCKED_NETWORK,
    [SYS_connect] = BLOCKED_NETWORK,
    [SYS_recvfrom] = BLOCKED_NETWORK,
    [SYS_recvmmsg] = BLOCKED_NETWORK,
    [SYS_recvmsg] = BLOCKED_NETWORK,
    [SYS_sendmmsg] = BLOCKED_NETWORK,
    [SYS_sendmsg] = BLOCKED_NETWORK,
    [SYS_sendto] = BLOCKED_NETWORK,

    [SYS_preadv2] = BLOCKED_AS_ITS_FILE,
    [SYS_pwritev2] = BLOCKED_AS_ITS_FILE,
    [SYS_read] = BLOCKED_AS_ITS_FILE,
    [SYS_readv] = BLOCKED_AS_ITS_FILE,
    [SYS_sendfile] = BLOCKED_AS_ITS_FILE,
    [SYS_splice] = BLOCKED_AS_ITS_FILE,
    [SYS_write] = BLOCKED_AS_ITS_FILE,
    [SYS_writev] = BLOCKED_AS_ITS_FILE,
    [SYS_tee] = BLOCKED_PIPE,
    [SYS_vmsplice] = BLOCKED_PIPE,

    [SYS_epoll_pwait] = BLOCKED_POLL,
    [SYS_epoll_pwait2] = BLOCKED_POLL,
    [SYS_io_getevents] = BLOCKED_POLL,
    [SYS_io_pgetevents] = BLOCKED_POLL,
    [SYS_io_uring_enter] = BLOCKED_POLL,
    [SYS_ppoll] = BLOCKED_POLL,
    [SYS_pselect6] = BLOCKED_POLL,

    [SYS_clock_nanosleep] = BLOCKED_SLEEP,
    [SYS_nanosleep] = BLOCKED_SLEEP,
    [SYS_rt_sigsuspend] = BLOCKED_SLEEP,
    [SYS_rt_sigtimedwait] = BLOCKED_SLEEP,

    [SYS_clone] = BLOCKED_CHILD, // as vfork
    [SYS_clone3] = BLOCKED_CHILD,
    [SYS_wait4] = BLOCKED_CHILD,
    [SYS_waitid] = BLOCKED_CHILD,

    [SYS_restart_syscall] = BLOCKED_AS_BEFORE,
#ifdef __x86_64__
    [SYS_epoll_wait] = BLOCKED_POLL,
    [SYS_poll] = BLOCKED_POLL,
    [SYS_select] = BLOCKED_POLL,
    [SYS_pause] = BLOCKED_SLEEP,
    [SYS_vfork] = BLOCKED_CHILD,
#endif
};

static int configure(CgroupMap *map, size_t cpu_count) {
    const BpfObject *object = &map->object;
    static const char *const lock_programs[] = {"on_contention", "on_contention_end"};
    bool traces_locks = libbpf_find_vmlinux_btf_id("contention_begin", BPF_TRACE_RAW_TP) > 0;
    for (size_t i = 0; i < ARRAY_SIZE(lock_programs); i++)
        TRY(bpf_program__set_autoload(
            bpf_object__find_program_by_name(object->libbpf, lock_programs[i]), traces_locks));
    TRY(bpf_map__set_max_entries(object_map(object, "holders"), (uint32_t)cpu_count));
    return cgroup_set_size_hash(map->set, object_map(object, "tasks"),
                                MAX(MIN_TASKS, TASKS_PER_CPU * (uint32_t)map->set->online_cpus));
}

int bpf_scheduler_load(CgroupMap *map, CgroupSet *set, size_t cpu_count,
                       const uint64_t cell_limits_ns[WAIT_CELLS - 1], Error *error) {
    ProgramSettings settings = {.row_words = sizeof(SchedulerRow) / sizeof(uint64_t),
                                .kernel_stack_bytes =
                                    MAX((unsigned)KERNEL_STACK_BYTES, (unsigned)getpagesize())};
    memcpy(settings.cell_limits_ns, cell_limits_ns, sizeof settings.cell_limits_ns);
    memcpy(settings.syscall_reasons, syscall_reasons, sizeof syscall_reasons);
    TRY(cgroup_map_open(map, set, program, sizeof program, settings, error));
    int result = configure(map, cpu_count);
    return result < 0 ? object_explain(result, error) : cgroup_map_load(map, error);
}

int bpf_scheduler_count_blocked(CgroupMap *map, bool counts_blocked) {
    if (map->globals->counts_blocked == counts_blocked)
        return 0;
    map->globals->counts_blocked = counts_blocked;
    // A last sweep makes the programs forget who sleeps.
    return counts_blocked ? object_iterate(&map->object, "find_sleepers")
                          : bpf_scheduler_sweep(map);
}

// No iterator does this: that of tasks sees only our pid namespace, and some kernels refuse that of
// maps.
int bpf_scheduler_sweep(CgroupMap *map) {
    const struct bpf_map *tasks = object_map(&map->object, "tasks");
    int program_fd = object_program(&map->object, "sweep_sleepers");
    uint8_t states[SWEEP_BATCH][MAX_TASK_STATE_BYTES];
    uint64_t position = 0;
    for (void *from = NULL;; from = &position) {
        uint32_t count = SWEEP_BATCH;
        int result =
            bpf_map_lookup_batch(bpf_map__fd(tasks), from, &position,
                                 (void *)map->globals->tasks_to_sweep, states, &count, NULL);
        if (result < 0 && result != -ENOENT)
            return result;
        TRY(object_run_here(program_fd, count));
        if (result == -ENOENT)
            return 0;
    }
}
