// For tests of probes, with tests/support/probed.c as the workload.
#pragma once

#include <fcntl.h>
#include <signal.h>
#include <sys/fanotify.h>
#include <sys/stat.h>

#include "base/file.h"
#include "support/exporter.h"

// A copy in the scratch directory, so that no other test's process is probed. The two builds,
// `probed` and `probed_static`, have their functions at different offsets.
static inline const char *install_probed(const char *build, const char *name) {
    const char *draft = TEXT("%s/draft", scratch_directory());
    const char *path = TEXT("%s/%s", scratch_directory(), name);
    process_output(ARGS("mkdir", "-p", TEXT("%.*s", (int)(strrchr(path, '/') - path), path)));
    process_output(ARGS("cp", built_file(TEXT("tests/%s", build)), draft));
    REQUIRE(rename(draft, path) == 0);
    return path;
}

// A name for `comm` that no other test's process has.
static inline const char *probed_name(void) {
    return TEXT("probed-%d", getpid());
}

// Starts a command that begins with the action `wait`, and puts it in the cgroup, if one is given.
static inline Process *probed_start(const char *cgroup, Arguments command) {
    Process *process = process_start(command);
    WAIT_UNTIL(strstr(process_out(process), "waiting"));
    if (cgroup)
        write_text(cgroup_directory(TEXT("%s/cgroup.procs", cgroup)), TEXT("%d", process->pid));
    return process;
}

// Lets it run to its next `wait`.
static inline void probed_step(Process *process) {
    size_t waits = count_occurrences(process_out(process), "waiting");
    REQUIRE(kill(process->pid, SIGUSR1) == 0);
    WAIT_UNTIL(count_occurrences(process_out(process), "waiting") > waits);
}

// Lets it run to its end, which must be a good one.
static inline void probed_finish(Process *process) {
    REQUIRE(kill(process->pid, SIGUSR1) == 0);
    assert_int_equal(process_wait(process), 0);
}

// Counts these entries for each CPU and cgroup. `more` are further collectors.
static inline const char *probe_config(const char *events, const char *more) {
    return TEXT("{presets: [], events: [%s], collectors: {uncore: {enabled: false}, cgroup: "
                "{include: ['/*']}, %s}}",
                events, more);
}

static inline const char *probed_target(void) {
    return TEXT("process: {targets: [{name: t, comm: %s}]}", probed_name());
}

// Of the event that is named x.
static inline double hits_in(Exporter *exporter, const char *cgroup) {
    return metric(scrape(exporter), "perf_cgroup_x_total{cgroup='%s'}", cgroup);
}

static inline const char *probe_state_in(Exporter *exporter) {
    return event_state(scrape(exporter), "cgroup", "x");
}

// A child with this name, or 0.
static inline pid_t child_named(pid_t parent, const char *name) {
    CLEANUP(close_dir) DIR *dir = opendir("/proc");
    for (const struct dirent *entry; dir && (entry = readdir(dir));) {
        char stat[512] = "";
        file_read_value(stat, sizeof stat, "/proc/%s/stat", entry->d_name);
        const char *found = strstr(stat, TEXT("(%s) ", name));
        const char *state = found ? found + strlen(name) + 3 : NULL;
        if (state && *state != 'Z' && strtol(state + 1, NULL, 10) == parent)
            return (pid_t)strtol(entry->d_name, NULL, 10);
    }
    return 0;
}

// 0 if it doesn't run.
static inline pid_t keeper_of(const Exporter *exporter) {
    return child_named(exporter->process->pid, "helper-keeper");
}

// Whoever reads the file waits until the test lets it through.
typedef struct {
    int fd;
    struct fanotify_event_metadata read; // that waits
} Gate;

static inline void gate_close(void *gate) {
    close_fd(&((Gate *)gate)->fd);
}

static inline Gate *gate_open(const char *path) {
    Gate *gate = arena_alloc(&test_arena, sizeof *gate);
    gate->fd = fanotify_init(FAN_CLASS_CONTENT | FAN_CLOEXEC | FAN_NONBLOCK, O_RDONLY | O_CLOEXEC);
    if (gate->fd < 0 || fanotify_mark(gate->fd, FAN_MARK_ADD, FAN_ACCESS_PERM, AT_FDCWD, path) < 0)
        skip_because("this kernel has no CONFIG_FANOTIFY_ACCESS_PERMISSIONS");
    test_defer(gate_close, gate);
    return gate;
}

// The process whose read has come to wait, or 0.
static inline pid_t gate_take(Gate *gate) {
    return read(gate->fd, &gate->read, sizeof gate->read) > 0 ? gate->read.pid : 0;
}

static inline void gate_let_through(Gate *gate) {
    struct fanotify_response response = {.fd = gate->read.fd, .response = FAN_ALLOW};
    REQUIRE(write(gate->fd, &response, sizeof response) == sizeof response);
    close(gate->read.fd);
}

// Counts the calls in `good` as x, and those in `bad` as y. The latter comes when the exporter
// runs, and its reader waits at the gate.
static inline Exporter *probe_with_a_gate(const char *good, const char *bad, Gate **gate) {
    const char *events = TEXT("{event: 'uprobe:%s:probed_call', name: x}, "
                              "{event: 'uprobe:%s:probed_call', name: y}",
                              good, bad);
    Exporter *exporter = EXPORTER(.config = probe_config(events, "cpu: {enabled: false}"));
    const char *draft = install_probed("probed", "gated");
    *gate = gate_open(draft);
    REQUIRE(rename(draft, bad) == 0);
    WAIT_UNTIL(gate_take(*gate));
    REQUIRE((*gate)->read.pid == child_named(keeper_of(exporter), "probe-reader"));
    return exporter;
}
