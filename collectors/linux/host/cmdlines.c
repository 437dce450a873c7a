#include "collectors/linux/host/cmdlines.h"

#include <stdlib.h>

#include "base/regex.h"
#include "base/table.h"

typedef struct Cmdline {
    pid_t pid;
    uint64_t hash;
    int16_t *results; // for each target; NULL if it has no command line
} Cmdline;

static int compare_pids(const void *a, const void *b) {
    return ((const Cmdline *)a)->pid - ((const Cmdline *)b)->pid;
}

// NULL unless the process had the same command line at the last reading.
static const int16_t *results_before(const Cmdlines *cmdlines, const Cmdline *now) {
    const Cmdline *before = cmdlines->seen.items
                                ? bsearch(now, cmdlines->seen.items, cmdlines->seen.count,
                                          sizeof(Cmdline), compare_pids)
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

int cmdlines_read(Cmdlines *cmdlines, const char *procfs, ProcessList all) {
    CLEANUP(cmdlines_free) Cmdlines now = {cmdlines->targets, .is_fresh = true};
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

int cmdlines_match(const Cmdlines *cmdlines, const ProcessTarget *target, size_t process_index) {
    const int16_t *results = cmdlines->seen.items[process_index].results;
    return results ? results[target - cmdlines->targets.items] : 0;
}

void cmdlines_free(Cmdlines *cmdlines) {
    arena_free(&cmdlines->arena);
    *cmdlines = (Cmdlines){.targets = cmdlines->targets};
}
