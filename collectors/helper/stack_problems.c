#include "collectors/helper/stack_problems.h"

#include "base/clock.h"
#include "base/text.h"

#define PERIOD_NS (300 * NS_PER_SECOND)
#define NOTHING "Nothing can be done about it."

enum { MAX_WORKLOADS = 2048 }; // past it, the one that was sampled longest ago is forgotten

#define TEXTS(reason_, cause_, remedy_)                                                            \
    { .reason = (reason_), .cause = (cause_), .remedy = (remedy_) }
const ProblemText stack_problem_texts[STACK_PROBLEMS] = {
    [STACK_UNWINDER_BEHIND] =
        TEXTS("unwinder_behind", "the unwinder was behind, or being replaced",
              "Sample less often or raise max_memory, and see the exporter's log."),
    [STACK_OTHER_TASK] = TEXTS("other_task", "the event fired while another task ran", NOTHING),
    [STACK_NOT_COPIED] =
        TEXTS("not_copied", "the thread was starting, ending or waking, or its stack can't be read",
              NOTHING),
    [STACK_UNKNOWN_PROCESS] =
        TEXTS("unknown_process", "it wasn't known what code the process had",
              "If that lasts, run in the host's pid namespace, or raise max_memory."),
    [STACK_BEYOND_COPY] = TEXTS("stack_size", "the stack is larger than a sample's copy",
                                "Raise stack_size to 64KiB, or build with frame pointers."),
    [STACK_TOO_DEEP] = TEXTS("too_deep", "the stack has too many frames",
                             "Raise stack_size or the sysctl kernel.perf_event_max_stack."),
    [STACK_NO_UNWIND_TABLE] =
        TEXTS("no_unwind_table", "nothing said for sure where a function's caller is",
              "Build for 64 bits with unwind tables; run Java with -XX:+PreserveFramePointer."),
    [STACK_RETURN_PROBE] =
        TEXTS("return_probe", "a uretprobe hides a function's caller",
              "If that lasts, remove it, or use frame pointers and Linux 6.11 or later."),
    [STACK_FILE_UNREACHABLE] =
        TEXTS("file_unreachable", "a program or library was deleted or out of reach",
              "Restart the workload after an upgrade, and see what doctor says of capabilities."),
    [STACK_FILE_DAMAGED] =
        TEXTS("file_damaged", "a program or library is damaged", "Install it again."),
    [STACK_FILE_TOO_LARGE] =
        TEXTS("file_too_large", "a file's tables didn't fit in memory", "Raise max_memory."),
    [STACK_SLOW_FILES] = TEXTS("slow_files", "its files took more than their share of time to read",
                               "Sample less often."),
    [STACK_STRIPPED] = TEXTS("stripped", "a function's name was stripped from its file",
                             "Keep the symbols, or put the debug file under debug_dirs."),
    [STACK_STRIPPED_LIBRARY] =
        TEXTS("stripped_c_library", "a function within the C library has no name",
              "Install that library's debug file."),
    [STACK_NO_PERF_MAP] = TEXTS("no_perf_map", "a JIT compiler's code has no name",
                                "Have it write a perf map, as node does with --perf-basic-prof."),
    [STACK_NO_KERNEL_SYMBOL] = TEXTS("no_kernel_symbol", "code in the kernel has no name",
                                     "Grant CAP_SYSLOG; BPF programs never have one."),
};

typedef struct {
    uint64_t period; // of `counts[0]`; the other is of the one before
    ProblemCounts counts[2];
} RecentProblems;

static void count(ProblemCounts *counts, ProblemSet problems) {
    counts->stacks++;
    for (int i = 0; problems >> i; i++)
        counts->with[i] += problems >> i & 1;
}

void stack_problems_add(StackProblems *self, const char *path, ProblemSet problems,
                        uint64_t time_ns) {
    count(&self->unpublished, problems);
    if (!path)
        return;
    self->by_path.limit = MAX_WORKLOADS;
    size_t size = strlen(path) + 1;
    RecentProblems *recent = dict_get(&self->by_path, path, size)
                                 ?: dict_put(&self->by_path, path, size, sizeof *recent);
    if (!recent)
        return;
    dict_touch(&self->by_path, recent);
    uint64_t period = time_ns / PERIOD_NS;
    if (period > recent->period) {
        recent->counts[1] = period == recent->period + 1 ? recent->counts[0] : (ProblemCounts){0};
        recent->counts[0] = (ProblemCounts){0};
        recent->period = period;
    }
    count(&recent->counts[0], problems);
}

ProblemCounts stack_problems_of(const StackProblems *self, const char *path, uint64_t now_ns) {
    ProblemCounts sum = {0};
    for (const RecentProblems *recent = dict_oldest(&self->by_path); recent;
         recent = dict_next(recent)) {
        const char *rest = text_after(dict_key(recent), path);
        if (!rest || (rest[0] && rest[0] != '/' && !text_equal(path, "/")))
            continue;
        for (size_t age = 0; age < 2 && recent->period + 1 >= now_ns / PERIOD_NS + age; age++) {
            sum.stacks += recent->counts[age].stacks;
            for (size_t i = 0; i < STACK_PROBLEMS; i++)
                sum.with[i] += recent->counts[age].with[i];
        }
    }
    return sum;
}

void stack_problems_clear(StackProblems *self) {
    dict_clear(&self->by_path);
}
