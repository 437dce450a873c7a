// Stands in for perf/syscall.c, for what no kernel at hand will do. The file named by
// $SCRIPTED_KERNEL is read at every call. Each of its lines has conditions, then an outcome:
//
//   type=0 config=1 cpu=2 thread=1 member=1   conditions; one that is left out matches anything
//   leader=0x400   the config of the group's leader, as a condition
//   sideband=1     a condition: the event reports the names of tasks
//   open=ERRNO | read=ERRNO | count=N enabled=NS running=NS
//   step=N     the count grows by N with every read()
//   pmc=N      offers user-space reads, which return N
//   fault=1    a user-space read faults
//   read_ns=NS, pmc_ns=NS   the CPU time that a read() or a user-space read takes
//
// The first line that fits decides. Without one an event opens, runs and counts nothing, except
// that hardware events on a thread don't exist. Each open is appended to $SCRIPTED_KERNEL.opens.
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "collectors/linux/perf/syscall.h"

enum { MAX_FDS = 4096 };

typedef struct {
    uint64_t type;
    uint64_t config;
    uint64_t cpu;
    uint64_t thread;
    uint64_t member;
    uint64_t leader;
    uint64_t sideband;
    uint64_t opened_ns;
    uint64_t stepped;
    int next_member;
} ScriptedEvent;

static ScriptedEvent events[MAX_FDS];

static bool find_value(const char *line, const char *key, uint64_t *value) {
    const char *found = strstr(line, key);
    while (found && found > line && found[-1] != ' ')
        found = strstr(found + 1, key);
    if (found)
        *value = strtoull(found + strlen(key), NULL, 0);
    return found;
}

static bool allows(const char *line, const char *key, uint64_t actual) {
    uint64_t wanted = actual;
    find_value(line, key, &wanted);
    return wanted == actual;
}

static bool look_up(const ScriptedEvent *event, const char *key, uint64_t *value) {
    CLEANUP(close_file) FILE *script = fopen(getenv("SCRIPTED_KERNEL") ?: "", "re");
    for (char line[256]; script && fgets(line, sizeof line, script);)
        if (allows(line, "type=", event->type) && allows(line, "config=", event->config) &&
            allows(line, "cpu=", event->cpu) && allows(line, "thread=", event->thread) &&
            allows(line, "member=", event->member) && allows(line, "leader=", event->leader) &&
            allows(line, "sideband=", event->sideband) && find_value(line, key, value))
            return true;
    return false;
}

static void spend_time(const ScriptedEvent *event, const char *key) {
    uint64_t cost_ns = 0;
    if (!look_up(event, key, &cost_ns))
        return;
    uint64_t end_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) + cost_ns;
    while (clock_ns(CLOCK_THREAD_CPUTIME_ID) < end_ns) {
    }
}

static int opens_fd = -1;

// Before the exporter gives up the right to write files.
__attribute__((constructor)) static void open_record(void) {
    char path[PATH_MAX];
    path_format(path, "%s.opens", getenv("SCRIPTED_KERNEL"));
    opens_fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
}

static void record_open(const ScriptedEvent *event, unsigned long flags) {
    dprintf(opens_fd,
            "type=%" PRIu64 " config=%#" PRIx64 " cpu=%d member=%" PRIu64 " cgroup=%d%s\n",
            event->type, event->config, (int)event->cpu, event->member,
            (flags & PERF_FLAG_PID_CGROUP) != 0, event->sideband ? " sideband" : "");
}

int perf_sys_open(struct perf_event_attr *attr, pid_t pid, int cpu, int group_fd,
                  unsigned long flags) {
    bool on_thread = pid >= 0 && !(flags & PERF_FLAG_PID_CGROUP);
    ScriptedEvent event = {.type = attr->type,
                           .config = attr->config,
                           .cpu = (uint64_t)cpu,
                           .thread = on_thread,
                           .member = group_fd >= 0,
                           .leader = group_fd >= 0 ? events[group_fd].config : attr->config,
                           .sideband = attr->comm,
                           .opened_ns = monotonic_ns(),
                           .next_member = -1};
    uint64_t refusal = on_thread && attr->type != PERF_TYPE_SOFTWARE ? ENOENT : 0;
    look_up(&event, "open=", &refusal);
    if (refusal)
        return -(int)refusal;
    int fd = epoll_create1(EPOLL_CLOEXEC); // like an event, it can be polled
    if (fd < 0 || fd >= MAX_FDS)
        return -EMFILE;
    events[fd] = event;
    while (group_fd >= 0 && events[group_fd].next_member >= 0)
        group_fd = events[group_fd].next_member;
    if (group_fd >= 0)
        events[group_fd].next_member = fd;
    record_open(&event, flags);
    return fd;
}

ssize_t perf_sys_read(int fd, uint64_t *words, UNUSED size_t size) {
    const ScriptedEvent *leader = &events[fd];
    uint64_t failure = 0;
    if (look_up(leader, "read=", &failure))
        return -(ssize_t)failure;
    spend_time(leader, "read_ns=");
    words[0] = 0;
    words[1] = words[2] = monotonic_ns() - leader->opened_ns;
    // The exporter would take a dummy whose clock stands still for a CPU that has been offline.
    if (leader->type != PERF_TYPE_SOFTWARE || leader->config != PERF_COUNT_SW_DUMMY) {
        look_up(leader, "enabled=", &words[1]);
        look_up(leader, "running=", &words[2]);
    }
    for (; fd >= 0; fd = events[fd].next_member) {
        uint64_t *count = &words[3 + words[0]++];
        *count = 0;
        if (look_up(&events[fd], "step=", count))
            *count = events[fd].stepped += *count;
        look_up(&events[fd], "count=", count);
    }
    return (ssize_t)((3 + words[0]) * sizeof *words);
}

int perf_sys_ioctl(UNUSED int fd, UNUSED unsigned long request, UNUSED unsigned long argument) {
    return 0;
}

void *perf_sys_map(int fd, size_t size, UNUSED int protection) {
    struct perf_event_mmap_page *page =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uint64_t enabled_ns = 0;
    uint64_t running_ns = 0;
    look_up(&events[fd], "enabled=", &enabled_ns);
    look_up(&events[fd], "running=", &running_ns);
    page->time_enabled = enabled_ns;
    page->time_running = running_ns;
    page->index = (uint32_t)fd + 1;
    page->pmc_width = 48;
    page->cap_user_rdpmc = page->cap_user_time = look_up(&events[fd], "pmc=", &(uint64_t){0});
    return page;
}

// With the signal that a forbidden read of a counter gets.
static void fault(void) {
#ifdef __aarch64__
    __asm__ volatile("udf #0");
#else
    __asm__ volatile("hlt");
#endif
}

// Like the instruction, it answers with nonsense on the wrong CPU.
static uint64_t read_counter(uint32_t number) {
    uint64_t value = 666;
    if (look_up(&events[number], "fault=", &value))
        fault();
    spend_time(&events[number], "pmc_ns=");
    if (events[number].thread || events[number].cpu == (uint64_t)sched_getcpu())
        look_up(&events[number], "pmc=", &value);
    return value;
}

static uint64_t read_clock(void) {
    return 0;
}

const Registers perf_sys_registers = {read_counter, read_clock};
