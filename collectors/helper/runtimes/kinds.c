#include "collectors/helper/runtimes/kinds.h"

#include <ctype.h>

#include "base/text.h"

const char *const runtime_names[RUNTIME_KINDS + 1] = {
    [RUNTIME_PYTHON] = "python", [RUNTIME_JAVA] = "java",     [RUNTIME_NODE] = "node",
    [RUNTIME_RUBY] = "ruby",     [RUNTIME_PHP] = "php",       [RUNTIME_DOTNET] = "dotnet",
    [RUNTIME_PERL] = "perl",     [RUNTIME_ERLANG] = "erlang",
};

// A version or ".so" may follow each name.
static const struct {
    const char *name;
    RuntimeKind kind;
} files[] = {
    {"python", RUNTIME_PYTHON}, {"libpython", RUNTIME_PYTHON},  {"uwsgi", RUNTIME_PYTHON},
    {"libjvm", RUNTIME_JAVA},   {"node", RUNTIME_NODE},         {"nodejs", RUNTIME_NODE},
    {"libnode", RUNTIME_NODE},  {"ruby", RUNTIME_RUBY},         {"libruby", RUNTIME_RUBY},
    {"php", RUNTIME_PHP},       {"php-fpm", RUNTIME_PHP},       {"php-cgi", RUNTIME_PHP},
    {"libphp", RUNTIME_PHP},    {"libcoreclr", RUNTIME_DOTNET}, {"perl", RUNTIME_PERL},
    {"libperl", RUNTIME_PERL},  {"beam.smp", RUNTIME_ERLANG},
};

static bool is_version(const char *rest) {
    return !rest[0] || isdigit((unsigned char)rest[rest[0] == '-']) || text_after(rest, ".so") ||
           text_equal(rest, " (deleted)");
}

RuntimeKind runtime_of_file(const char *path) {
    const char *slash = strrchr(path, '/');
    for (size_t i = 0; slash && i < ARRAY_SIZE(files); i++) {
        const char *rest = text_after(slash + 1, files[i].name);
        if (rest && is_version(rest))
            return files[i].kind;
    }
    return RUNTIME_KINDS;
}

const RuntimeProblemWords runtime_problems[RUNTIME_PROBLEMS] = {
    [RUNTIME_UNKNOWN] = {"unknown_runtime",
                         "The exporter can't read this runtime. Have it write a perf map, if it "
                         "can: ruby --yjit-perf, DOTNET_PerfMapEnabled=1, erl +JPperf true."},
    [RUNTIME_OFF] = {"turned_off", "Add the runtime to collectors.profile.runtimes."},
    [RUNTIME_UNSUPPORTED] = {"unsupported",
                             "The exporter doesn't know this version or build. Use one that "
                             "docs/languages.md lists, or have it write a perf map."},
    [RUNTIME_DENIED] = {"denied",
                        "The process's memory may not be read. Grant CAP_SYS_PTRACE and "
                        "CAP_DAC_READ_SEARCH, keep kernel.yama.ptrace_scope below 3, and let "
                        "AppArmor or SELinux allow the exporter to trace."},
    [RUNTIME_STALE] = {"stale", "The code was freed, or the process had ended, before its name was "
                                "read. Expect this of processes that live for a second or two."},
    [RUNTIME_OVER_LIMIT] = {"limit", "There were too many processes, threads or new functions at "
                                     "once. If it lasts, raise collectors.profile.max_memory."},
    [RUNTIME_UNRECORDED] = {"unrecorded",
                            "The frames were not recorded at the sample. Expect this in a "
                            "process's first second, and of tracepoints and probes."},
    [RUNTIME_NO_BPF] = {"no_bpf", "Its frames take BPF, which is refused; the log says why. Grant "
                                  "CAP_BPF, on a kernel with BTF."},
};
