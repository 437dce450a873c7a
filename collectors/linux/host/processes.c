#include "collectors/linux/host/processes.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

// Of /proc/PID/stat, counted from the state, which follows the command.
enum { FIELD_PARENT = 1, FIELD_FLAGS = 6, FIELD_THREADS = 17, FIELD_START = 19 };
enum { PF_EXITING = 0x4, PF_FORKNOEXEC = 0x40 };
enum { MAX_CMDLINE_BYTES = 6 << 20 }; // the most that execve() takes

int processes_list(Arena *arena, const char *procfs, PidList *pids) {
    CLEANUP(close_dir) DIR *dir = opendir(procfs);
    if (!dir)
        return last_error();
    uint64_t number = 0;
    for (const struct dirent *entry; (entry = readdir(dir));)
        if (text_to_u64(entry->d_name, &number) == 0)
            ARENA_APPEND(arena, *pids, (pid_t)number);
    return arena->failed ? -ENOMEM : 0;
}

int processes_list_threads(Arena *arena, const char *procfs, pid_t pid, PidList *tids) {
    char path[PATH_MAX];
    TRY(path_format(path, "%s/%d/task", procfs, pid));
    return processes_list(arena, path, tids); // it is laid out like a procfs
}

int processes_describe(const char *procfs, pid_t pid, ProcessFacts *facts) {
    char line[2048];
    int result = file_read_value(line, sizeof line, "%s/%d/stat", procfs, pid);
    if (result < 0)
        return result == -ENOENT ? -ESRCH : result;
    // The command may hold any bytes, parentheses too.
    const char *comm = strchr(line, '(');
    char *rest = strrchr(line, ')');
    if (!comm || !rest || rest < comm || rest[1] != ' ')
        return -EINVAL;
    *facts = (ProcessFacts){.pid = pid};
    memcpy(facts->comm, comm + 1, MIN((size_t)(rest - comm - 1), COMM_LENGTH));
    rest += 2;
    bool is_zombie = rest[0] == 'Z' || rest[0] == 'X';
    uint64_t fields[FIELD_START + 1] = {0};
    for (size_t i = 0; i < ARRAY_SIZE(fields) && rest; i++)
        text_to_u64(strsep(&rest, " "), &fields[i]);
    facts->parent = (pid_t)fields[FIELD_PARENT];
    facts->start_ticks = fields[FIELD_START];
    facts->is_exiting = fields[FIELD_FLAGS] & PF_EXITING;
    facts->has_executed = !(fields[FIELD_FLAGS] & PF_FORKNOEXEC);
    // The first thread can end before the others.
    return is_zombie && fields[FIELD_THREADS] <= 1 ? -ESRCH : 0;
}

int processes_read_cmdline(const char *procfs, pid_t pid, Buffer *cmdline) {
    char path[PATH_MAX];
    TRY(path_format(path, "%s/%d/cmdline", procfs, pid));
    int result = file_read(path, MAX_CMDLINE_BYTES, cmdline);
    while (cmdline->length > 0 && cmdline->data[cmdline->length - 1] == '\0')
        cmdline->length--;
    for (size_t i = 0; i < cmdline->length; i++)
        if (cmdline->data[i] == '\0')
            cmdline->data[i] = ' ';
    return result == -EFBIG ? 0 : result;
}

Capabilities processes_needs(const char *procfs) {
    return file_try("%s/1/stat", procfs) < 0 ? CAPABILITY(CAP_SYS_PTRACE) : 0;
}

bool processes_share_our_pids(const char *procfs) {
    char path[PATH_MAX];
    char target[16] = "";
    return path_format(path, "%s/self", procfs) == 0 &&
           readlink(path, target, sizeof target - 1) > 0 && strtol(target, NULL, 10) == getpid();
}
