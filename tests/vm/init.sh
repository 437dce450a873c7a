#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first and only job: run the tests of the plan named on the kernel's command line.
/bin/busybox --install -s /bin
export PATH=/usr/bin:/bin TEST_IN_GUEST=1 TEST_MUST_RUN=1
export TEST_BUILD_ROOT=/build TEST_SOURCE_ROOT=/source
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t tracefs tracefs /sys/kernel/tracing
mount -t securityfs securityfs /sys/kernel/security
mount -t cgroup2 cgroup2 /sys/fs/cgroup
echo "+cpu +pids" >/sys/fs/cgroup/cgroup.subtree_control
echo 2 >/proc/sys/kernel/perf_event_paranoid
echo 2048 >/proc/sys/fs/inotify/max_queued_events # a test overflows it, which is slow here
ip link set lo up
echo "guest: Linux $(uname -r)"
case $(uname -r) in
6.12.122+*) export TEST_BPF_LACKS_TIMES=1 ;;
esac

# run ENGINE PROGRAM...
run() {
    export TEST_ENGINE="$1"
    shift
    for program; do
        echo "guest: $program, $TEST_ENGINE engine, $(grep -o '^cgroup2\?' /proc/mounts)"
        "/build/tests/$program" || echo "[  FAILED  ] program $program"
    done
}

# What differs between kernels, in a few seconds. Nothing can run after it.
check_bpf() {
    TEST_FILTER='auto_takes_bpf_*' run bpf e2e_bpf
    TEST_FILTER='*_first_instruction' run bpf e2e_bpf
    TEST_FILTER='the_run_queues_*' run bpf e2e_bpf
    TEST_FILTER='known_*' run bpf vm_hardware
    TEST_FILTER='twelve_cgroup_*' run bpf vm_hardware
    TEST_FILTER='two_busy_*' run bpf e2e_scheduler
    TEST_FILTER='waiting_under_*' run bpf e2e_scheduler
    TEST_FILTER='a_quota_*' run bpf e2e_scheduler
    TEST_FILTER='a_wait_counts_*' run bpf e2e_scheduler
    TEST_FILTER='no_count_*' run bpf e2e_scheduler
    TEST_FILTER='known_*' run bpf e2e_blocked
    TEST_FILTER='*_hangs_*' run bpf e2e_blocked
    TEST_FILTER='two_neighbours_*' run bpf e2e_culprits
    TEST_FILTER='*_time_goes_to_the_function_*' run bpf e2e_stacks
    TEST_FILTER='known_*' run bpf e2e_requests
    run bpf vm_python vm_kernel
}

# The oldest and the newest kernel differ in how they set probes, and in the privilege that it takes.
check_probes() {
    run events vm_kprobes
    for cases in '*_thousand_calls_*' 'usdt_*' 'samplers_take_*' '*_keeps_sys_admin'; do
        TEST_FILTER=$cases run events e2e_probes
    done
    TEST_FILTER='retransmits_*' run events e2e_interrupts
}

check_runtimes() {
    PYTHONPATH=/source/tests/support python3 -B /source/tests/runtimes/main.py "$@" ||
        echo "[  FAILED  ] runtimes"
}

use_cgroup_v1() {
    umount /sys/fs/cgroup
    mount -t cgroup -o perf_event cgroup /sys/fs/cgroup
}

# shellcheck disable=SC2154 # the kernel passes `plan` from its command line
case $plan in
6.1)
    run events unit_page e2e_rdpmc vm_hardware vm_sleeps vm_system
    run events e2e_events e2e_counts e2e_lifecycle vm_writeback e2e_stacks vm_python
    TEST_FILTER='short_tasks_*' run bpf e2e_limits
    TEST_FILTER='known_*' run bpf e2e_requests
    for cases in 'paging_*' 'a_neighbour_*' 'an_oom_kill_*' 'reads_that_sit_*'; do
        TEST_FILTER=$cases run bpf e2e_memory_and_disk
    done
    run bpf vm_hardware vm_system vm_kprobes e2e_bpf e2e_scheduler e2e_blocked e2e_confinement vm_kernel
    ;;
6.1-v1)
    use_cgroup_v1
    run events e2e_mounts
    for engine in events bpf; do
        TEST_FILTER='known_*' run $engine vm_hardware
        run $engine e2e_counts e2e_lifecycle
    done
    TEST_FILTER='*_first_instruction' run bpf e2e_bpf
    TEST_FILTER='totals_*' run bpf e2e_scheduler
    TEST_FILTER='known_*_tcp' run bpf e2e_requests
    TEST_FILTER='*_hangs_*' run bpf e2e_blocked
    ;;
6.12)
    # Unlike 6.1, it mis-times cgroup events that take turns.
    TEST_FILTER='*cgroup_events*' run events vm_hardware
    TEST_FILTER='cgroups_that_vanish_*' run events e2e_lifecycle
    run events vm_native
    check_bpf
    ;;
6.12-latest) check_bpf ;;
6.12.122)
    TEST_FILTER='known_*' run bpf vm_hardware
    TEST_FILTER='twelve_cgroup_*' run bpf vm_hardware
    TEST_FILTER='doctor_*' run bpf vm_kernel
    ;;
5.10 | newest)
    check_probes
    check_bpf
    ;;
newest-rt)
    TEST_FILTER='known_*_tcp' run bpf e2e_requests
    TEST_FILTER='moves_*' run bpf e2e_bpf
    TEST_FILTER='*_first_instruction' run bpf e2e_bpf
    TEST_FILTER='two_busy_*' run bpf e2e_scheduler
    ;;
runtimes) check_runtimes 'java_known_*' 'java_a*' 'java_frames_*' 'node_known_times_in_*' 'node_names_*' ;;
x86-*) run bpf vm_memory ;;
*) eval "$(echo "$plan" | tr , ' ')" ;;
esac
echo "guest: done"
poweroff -f
