#include "collectors/linux/host/process_scan.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/file.h"
#include "base/regex.h"
#include "base/table.h"
#include "base/text.h"

typedef struct Cmdline {
    pid_t pid;
    uint64_t hash;
    int16_t *results; // of regex_match, for each target; NULL if it has no command line
} Cmdline;

static int compare_cmdlines(const void *a, const void *b) {
    return ((const Cmdline *)a)->pid - ((const Cmdline *)b)->pid;
}

// NULL unless the process had the same command line at the last reading.
static const int16_t *results_before(const Cmdlines *cmdlines, const Cmdline *now) {
    const Cmdline *before = cmdlines->seen.items
                                ? bsearch(now, cmdlines->seen.items, cmdlines->seen.count,
                                          sizeof(Cmdline), compare_cmdlines)
                                : NULL;
    return before && before->hash == now->hash ? before->results : NULL;
}

// Each of the regexes is compiled when it is first needed.
static int match_all(TargetList targets, Regex **regexes, const char *text, int16_t *results) {
    for (size_t i = 0; i < targets.count; i++) {
        const char *pattern = targets.items[i].cmdline.text;
        if (pattern && !regexes[i])
            TRY(regex_compile(pattern, &regexes[i], &(Error){""}));
        results[i] = (int16_t)(pattern ? regex_match(regexes[i], text) : 0);
        if (results[i] == -ENOMEM)
            return -ENOMEM;
    }
    return 0;
}

static int read_one(const Cmdlines *old, const char *procfs, Regex **regexes, Arena *arena,
                    Cmdline *cmdline) {
    CLEANUP(buffer_free) Buffer text = {0};
    int result = cmdline->pid == getpid() ? 0 : processes_read_cmdline(procfs, cmdline->pid, &text);
    if (result < 0 || text.length == 0)
        return result == -EMFILE || result == -ENOMEM ? result : 0;
    cmdline->hash = table_hash(text.data, text.length);
    size_t size = old->targets.count * sizeof *cmdline->results;
    if (!(cmdline->results = arena_alloc(arena, size)))
        return -ENOMEM;
    const int16_t *before = results_before(old, cmdline);
    if (!before)
        return match_all(old->targets, regexes, buffer_string(&text), cmdline->results);
    memcpy(cmdline->results, before, size);
    return 0;
}

// `all` is sorted by pid.
static int cmdlines_read(Cmdlines *cmdlines, const char *procfs, ProcessList all) {
    CLEANUP(cmdlines_free) Cmdlines now = {.targets = cmdlines->targets, .is_fresh = true};
    Regex **regexes = arena_alloc(&now.arena, now.targets.count * sizeof(Regex *));
    now.seen.items = arena_alloc(&now.arena, (all.count + 1) * sizeof(Cmdline));
    if (!regexes || !now.seen.items)
        return -ENOMEM;
    int result = 0;
    for (size_t i = 0; i < all.count && result == 0; i++) {
        Cmdline *cmdline = &now.seen.items[now.seen.count++];
        cmdline->pid = all.items[i].pid;
        result = read_one(cmdlines, procfs, regexes, &now.arena, cmdline);
    }
    for (size_t i = 0; i < now.targets.count; i++)
        regex_free(&regexes[i]);
    if (result == 0)
        SWAP(*cmdlines, now);
    return result;
}

void cmdlines_free(Cmdlines *cmdlines) {
    arena_free(&cmdlines->arena);
    *cmdlines = (Cmdlines){.targets = cmdlines->targets};
}

enum { MAX_GENERATIONS = 256 }; // a pid that is reused while we look can make a loop

static int compare_pids(const void *a, const void *b) {
    return ((const ProcessFacts *)a)->pid - ((const ProcessFacts *)b)->pid;
}

static void add_process(ProcessScan *scan, pid_t pid, ProcessList *list) {
    ProcessFacts facts;
    int result = processes_describe(scan->procfs, pid, &facts);
    if (result == 0)
        ARENA_APPEND(&scan->arena, *list, facts);
    if (result == -EMFILE || result == -ENOMEM || scan->arena.failed)
        scan->error = result ?: -ENOMEM;
}

ProcessList process_scan_all(ProcessScan *scan) {
    PidList pids = {0};
    if (scan->all.count > 0)
        return scan->all;
    scan->error = processes_list(&scan->arena, scan->procfs, &pids) ?: scan->error;
    FOR_EACH (pid, pids)
        add_process(scan, *pid, &scan->all);
    if (scan->all.items)
        qsort(scan->all.items, scan->all.count, sizeof(ProcessFacts), compare_pids);
    return scan->all;
}

// Some servers keep more lines after the pid.
static pid_t read_pid_file(ProcessScan *scan, const char *path) {
    CLEANUP(buffer_free) Buffer text = {0};
    int result = file_read(path, 1, &text);
    if (result == -ESPIPE || result == -EACCES || result == -EMFILE || result == -ENOMEM)
        scan->target_error = result;
    long pid = strtol(buffer_string(&text), NULL, 10);
    return pid > 0 && pid <= INT_MAX ? (pid_t)pid : 0;
}

static ProcessList match_cmdlines(ProcessScan *scan, const ProcessTarget *target,
                                  Cmdlines *cmdlines) {
    ProcessList all = process_scan_all(scan);
    ProcessList matches = {0};
    if (!cmdlines->is_fresh && scan->error == 0)
        scan->error = cmdlines_read(cmdlines, scan->procfs, all);
    for (size_t i = 0; scan->error == 0 && i < all.count; i++) {
        const int16_t *results = cmdlines->seen.items[i].results;
        int result = results ? results[target - cmdlines->targets.items] : 0;
        if (result < 0)
            scan->target_error = result;
        if (result > 0)
            ARENA_APPEND(&scan->arena, matches, all.items[i]);
    }
    return matches;
}

bool is_same_target(const ProcessTarget *a, const ProcessTarget *b) {
    return text_equal(a->name.text, b->name.text) && a->pid == b->pid &&
           text_equal(a->pid_file.text, b->pid_file.text) &&
           text_equal(a->comm.text, b->comm.text) && text_equal(a->cmdline.text, b->cmdline.text);
}

ProcessList process_scan_match(ProcessScan *scan, const ProcessTarget *target, Cmdlines *cmdlines) {
    ProcessList matches = {0};
    scan->target_error = 0;
    if (target->pid || target->pid_file.text) {
        add_process(scan, (pid_t)target->pid ?: read_pid_file(scan, target->pid_file.text),
                    &matches);
        return matches;
    }
    if (target->cmdline.text)
        return match_cmdlines(scan, target, cmdlines);
    ProcessList all = process_scan_all(scan);
    FOR_EACH (process, all)
        if (strncmp(process->comm, target->comm.text, COMM_LENGTH) == 0)
            ARENA_APPEND(&scan->arena, matches, *process);
    return matches;
}

int process_scan_error(const ProcessScan *scan) {
    if (scan->arena.failed)
        return -ENOMEM;
    return scan->error ?: scan->target_error;
}

int process_scan_check(const char *target, int problem, Error *error) {
    if (problem == 0)
        return 0;
    const char *cause = problem == -ETIMEDOUT ? "the search hangs" : file_strerror(problem);
    return FAIL(error, problem,
                "can't find the processes of the target %s: %s; check its keys, and for a process "
                "that is stuck",
                target, cause);
}

static bool stat_in_proc(const ProcessScan *scan, pid_t pid, const char *file,
                         struct stat *status) {
    char path[PATH_MAX];
    return path_format(path, "%s/%d/%s", scan->procfs, pid, file) == 0 && stat(path, status) == 0;
}

// A process's directory belongs to its effective ids. The files in it go to root when it runs a
// set-id program, which shows unless it has become root altogether, as sudo does.
static bool looks_set_id(const ProcessScan *scan, const ProcessFacts *process) {
    struct stat directory;
    struct stat other;
    if (!process->has_executed || !stat_in_proc(scan, process->pid, "", &directory))
        return false;
    if (directory.st_uid == 0 && directory.st_gid == 0)
        return stat_in_proc(scan, process->parent, "", &other) && other.st_uid != 0;
    return stat_in_proc(scan, process->pid, "stat", &other) &&
           (other.st_uid != directory.st_uid || other.st_gid != directory.st_gid);
}

void process_scan_note_set_id(const ProcessScan *scan, ProcessList processes) {
    FOR_EACH (process, processes)
        process->is_set_id = looks_set_id(scan, process);
}

ProcessList process_list_copy(Arena *arena, ProcessList list) {
    ProcessList copy = {0};
    FOR_EACH (process, list)
        ARENA_APPEND(arena, copy, *process);
    return copy;
}

const ProcessFacts *process_find(ProcessList list, pid_t pid) {
    return list.items ? bsearch(&(ProcessFacts){.pid = pid}, list.items, list.count,
                                sizeof(ProcessFacts), compare_pids)
                      : NULL;
}

bool process_scan_descends_from(const ProcessScan *scan, ProcessFacts process, ProcessList known) {
    const ProcessFacts *next = &process;
    for (int generation = 0; next && generation < MAX_GENERATIONS; generation++) {
        const ProcessFacts *same_pid = process_find(known, next->pid);
        if (same_pid && same_pid->start_ticks == next->start_ticks)
            return true;
        next = process_find(scan->all, next->parent);
    }
    return false;
}

ProcessList process_scan_families(ProcessScan *scan, ProcessList heads) {
    ProcessList families = {0};
    ProcessList all = process_scan_all(scan);
    FOR_EACH (process, all)
        if (process_scan_descends_from(scan, *process, heads))
            ARENA_APPEND(&scan->arena, families, *process);
    return families;
}

void process_scan_free(ProcessScan *scan) {
    arena_free(&scan->arena);
}
