#include "fuzz/targets.h"

#include <elf.h>
#include <sys/mman.h>

#include "base/file.h"
#include "collectors/core/registry.h"
#include "collectors/core/workloads/cgroup_tree.h"
#include "collectors/core/workloads/directories.h"
#include "collectors/core/workloads/identity.h"
#include "collectors/helper/budget.h"
#include "collectors/helper/client.h"
#include "collectors/linux/events/fields.h"
#include "collectors/linux/events/parse.h"
#include "collectors/linux/events/tables.h"
#include "collectors/linux/host/processes.h"
#include "collectors/linux/perf/record.h"
#include "collectors/linux/perf/ring.h"
#include "config/config.h"
#include "exporter/http/admission.h"
#include "exporter/http/negotiate.h"
#include "exporter/http/tls.h"
#include "fuzz/hotspot.h"
#include "fuzz/node.h"
#include "fuzz/python.h"
#include "fuzz/stacks.h"
#include "support/test.h"

#define CPU_PMU "sys/bus/event_source/devices/cpu/"

// The files of a small host, in the order in which an input replaces them.
static const char *const host_files[][2] = {
    {CPU_PMU "format/event", "config:0-7,32-35"},
    {CPU_PMU "events/mine", "event=0x3c,umask=1"},
    {CPU_PMU "events/mine.scale", "2.3e-10"},
    {CPU_PMU "events/mine.unit", "Joules"},
    {CPU_PMU "type", "4"},
    {CPU_PMU "cpus", "0-1"},
    {CPU_PMU "format/umask", "config:8-15"},
    {"proc/cpuinfo", "vendor_id\t: GenuineIntel\nmodel name\t: Xeon\n"},
    {"sys/devices/system/cpu/online", "0-1"},
    {"tracing/events/sched/sched_stat_sleep/id", "7"},
    {"tracing/events/sched/sched_stat_sleep/format", ""},
    {"tables/model/events.json", "[]"},
    {"tables/standard.json", "[]"},
    {"tables/mapfile.csv", ".*,v1,model,core"},
    {"proc/self/mounts", ""},
    {"proc/7/cgroup", ""},
    {"proc/7/stat", ""},
};
enum { FUZZED_SYSFS_FILES = 8, FIRST_TABLE_FILE = 11, FIRST_PROC_FILE = 14 };

static const HostPaths *host(void) {
    static HostPaths paths;
    static const char *root;
    if (root == scratch_directory())
        return &paths;
    root = scratch_directory();
    for (size_t i = 0; i < ARRAY_SIZE(host_files); i++)
        scratch_file(host_files[i][0], host_files[i][1]);
    paths = (HostPaths){TEXT("%s/sys", root), TEXT("%s/proc", root), root,
                        .tracefs = TEXT("%s/tracing", root)};
    return &paths;
}

// Parts of the input end with a |; files without one get their usual content.
static void replace_files(size_t first, size_t end, const char *text) {
    CLEANUP(arena_free) Arena arena = {0};
    char *rest = text ? (char *)arena_printf(&arena, "%s", text) : NULL;
    for (size_t i = first; i < end; i++)
        write_text(arena_printf(&arena, "%s/%s", host()->rootfs, host_files[i][0]),
                   strsep(&rest, "|") ?: host_files[i][1]);
}

static bool resolve(const char *text) {
    CLEANUP(catalog_free) Catalog catalog;
    CLEANUP(arena_free) Arena arena = {0};
    EntryList entries = {0};
    EventList events = {0};
    Error error;
    REQUIRE(catalog_load(&catalog, host(), &error) == 0);
    int result = event_list_parse(&arena, (Word){text, ""}, &entries, &error);
    FOR_EACH (entry, entries) {
        if (entry->event.text)
            result |= event_parse(&arena, &catalog, entry->event, &events, &error);
        FOR_EACH (member, entry->members)
            result |= event_parse(&arena, &catalog, member->event, &events, &error);
    }
    FOR_EACH (event, events) {
        const char *name = event_name(&arena, event, "");
        REQUIRE(strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_") ==
                strlen(name));
        result |= event->problem;
    }
    return result == 0;
}

static bool fuzz_event(const char *text, UNUSED size_t size) {
    return resolve(text);
}

static bool fuzz_sysfs(const char *text, UNUSED size_t size) {
    replace_files(0, FUZZED_SYSFS_FILES, text);
    bool resolves = resolve("cpu/mine/,cpu/event=0xfff/");
    replace_files(0, FUZZED_SYSFS_FILES, NULL);
    return resolves;
}

typedef struct {
    const Catalog *catalog;
    size_t resolved;
} TableCheck;

static void resolve_listed(UNUSED const char *source, const char *name, void *data) {
    TableCheck *check = data;
    CLEANUP(arena_free) Arena arena = {0};
    EventList events = {0};
    REQUIRE(tables_find(&arena, check->catalog, name).count > 0);
    if (event_parse(&arena, check->catalog, (Word){name, ""}, &events, &(Error){""}) == 0)
        check->resolved += events.items[0].encodings.count;
}

// A CPU's events, the architecture's, and the mapfile. Each name that is listed must be found.
static bool fuzz_event_tables(const char *text, UNUSED size_t size) {
    replace_files(FIRST_TABLE_FILE, FIRST_PROC_FILE, text);
    CLEANUP(arena_free) Arena arena = {0};
    HostPaths paths = *host();
    paths.event_tables = arena_printf(&arena, "%s/tables", paths.rootfs);
    CLEANUP(catalog_free) Catalog catalog;
    TableCheck check = {&catalog, 0};
    if (catalog_load(&catalog, &paths, &(Error){""}) == 0)
        tables_each_name(&catalog, resolve_listed, &check);
    return check.resolved > 0;
}

// What is accepted must print in a form that loads as the same.
static bool fuzz_config(const char *text, size_t size) {
    CLEANUP(config_free) Config config = {0};
    CLEANUP(config_free) Config again = {0};
    CLEANUP(catalog_free) Catalog catalog;
    CLEANUP(buffer_free) Buffer printed = {0};
    CLEANUP(buffer_free) Buffer reprinted = {0};
    Error error;
    REQUIRE(catalog_load(&catalog, host(), &error) == 0);
    if (config_parse(&config, registry_sections(), "f", text, size, &error) < 0 ||
        registry_check(&config, &catalog, &error) < 0)
        return false;
    REQUIRE(config_print(&config, &printed) == 0);
    if (config_parse(&again, registry_sections(), "f", buffer_string(&printed), printed.length,
                     &error) < 0)
        FAIL_TEST("%s\n%s", error.message, printed.data);
    REQUIRE(config_print(&again, &reprinted) == 0);
    assert_string_equal(buffer_string(&printed), buffer_string(&reprinted));
    return true;
}

static bool fuzz_web_config(const char *text, size_t size) {
    CLEANUP(arena_free) Arena arena = {0};
    CLEANUP(buffer_free) Buffer priority = {0};
    WebConfig config;
    Error error;
    return web_config_parse(&arena, "d/f", text, size, &config, &error) == 0 &&
           tls_priority(&config.tls, size % 2, &priority, &error) == 0;
}

// The mount table, and a process's cgroup and stat.
static bool fuzz_proc(const char *text, UNUSED size_t size) {
    replace_files(FIRST_PROC_FILE, ARRAY_SIZE(host_files), text);
    HostPaths paths = {.procfs = host()->procfs};
    char path[PATH_MAX];
    Hierarchy hierarchy;
    Error error;
    mounts_find_tracefs(&paths, path, &error);
    membership_read(&paths, true, 7, path);
    return (mounts_find_hierarchy(&paths, &hierarchy, &error) != -ENODEV) +
               (membership_read(&paths, false, 7, path) == 0) +
               (processes_describe(paths.procfs, 7, &(ProcessFacts){0}) == 0) ==
           3;
}

// A path, and after a | a glob.
static bool fuzz_cgroup_name(const char *text, UNUSED size_t size) {
    CLEANUP(arena_free) Arena arena = {0};
    char *glob = (char *)arena_printf(&arena, "/%s", text);
    const char *path = strsep(&glob, "|");
    Word patterns[] = {{"workloads", ""}, {arena_printf(&arena, "/%s", glob ?: ""), ""}};
    Identity identity = identity_of(path);
    REQUIRE(identity.container_path_length <= strlen(path));
    CLEANUP(labels_free)
    Labels *labels =
        labels_new(LABELS({"cgroup", path}, {"unit", identity.unit}, {"pod_uid", identity.pod_uid},
                          {"slurm_job", identity.slurm_job}));
    REQUIRE(!strchr(labels->text, '\n'));
    Selection selection =
        selection_judge(&(WorkloadConfig){.include = {patterns, 2, true}}, NULL, path);
    return selection.selected &&
           (identity.container_id[0] || identity.unit[0] || identity.slurm_job[0]);
}

static bool fuzz_header(const char *text, UNUSED size_t size) {
    Setting user = {{"a", ""}, {"hash", ""}};
    Login login;
    return (negotiate_format(text) != &format_text) + negotiate_gzip(text) +
               login_parse(text, &(Settings){&user, 1}, &login) >
           0;
}

static void decode_record(const struct perf_event_header *record, void *decoded) {
    static const uint64_t parts[] = {PERF_SAMPLE_TID, PERF_SAMPLE_TIME, PERF_SAMPLE_PERIOD,
                                     PERF_SAMPLE_RAW, PERF_SAMPLE_CGROUP};
    CLEANUP(arena_free) Arena arena = {0};
    record = (const void *)arena_text(&arena, (const char *)record, record->size);
    uint64_t choice = record_event_id(record);
    uint64_t type = PERF_SAMPLE_IDENTIFIER;
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
        type |= choice >> i & 1 ? parts[i] : 0;
    RawSample sample;
    if (!record_decode_sample(record, type, &sample))
        return;
    *(bool *)decoded = true;
    TraceField field = {FIELD_UNSIGNED + (choice >> 8 & 3), choice >> 11 & 1, choice >> 10 & 1,
                        choice >> 16 & 0xff, 1U << (choice >> 12 & 3)};
    field.size = field.is_dynamic ? 4 : field.size;
    const char *text = NULL;
    size_t length = 0;
    if (field_is_number(field))
        field_read_number(field, sample.raw, sample.raw_size, &choice);
    else if (field_read_text(field, sample.raw, sample.raw_size, &text, &length))
        arena_text(&arena, text, length);
}

// The records lie across the ring's end.
static bool fuzz_ring(const char *text, size_t size) {
    static uint64_t words[512];
    struct perf_event_mmap_page page = {.data_tail = sizeof words - 24};
    size = MIN(size, sizeof words);
    for (size_t i = 0; i < size; i++)
        ((char *)words)[(page.data_tail + i) % sizeof words] = text[i];
    uint64_t head = page.data_tail + size;
    bool decoded = false;
    int result = ring_drain(&(Ring){&page, (const uint8_t *)words, sizeof words}, head, UINT64_MAX,
                            decode_record, &decoded);
    REQUIRE(page.data_tail == head);
    return result == 0 && decoded;
}

// A program with the function `f` and the USDT probe `p:n`.
static bool fuzz_elf(const char *text, size_t size) {
    static const SiteQuery queries[] = {{.name = "f", .is_return = true},
                                        {.name = "p:n", .is_usdt = true}};
    CLEANUP(close_fd) int fd = memfd_create("elf", MFD_CLOEXEC);
    REQUIRE(write(fd, text, size) == (ssize_t)size);
    // So that one corpus serves both architectures.
    uint16_t machine = IS_X86 ? EM_X86_64 : EM_AARCH64;
    REQUIRE(pwrite(fd, &machine, sizeof machine, offsetof(Elf64_Ehdr, e_machine)) > 0);
    bool has_all = true;
    budget_set(32 << 20, NULL);
    for (size_t i = 0; i < ARRAY_SIZE(queries); i++) {
        ReaderAnswer answer = {0};
        answer.result = sites_find(fd, &queries[i], &answer.sites, &answer.error);
        REQUIRE(helper_answer_is_valid(&answer, size));
        REQUIRE(answer.result == 0 || answer.error.message[0]);
        has_all &= answer.result == 0;
    }
    return has_all;
}

const FuzzTarget fuzz_targets[] = {
    {"elf", fuzz_elf},
    {"event_tables", fuzz_event_tables},
    {"event", fuzz_event},
    {"sysfs", fuzz_sysfs},
    {"config", fuzz_config},
    {"web_config", fuzz_web_config},
    {"proc", fuzz_proc},
    {"cgroup_name", fuzz_cgroup_name},
    {"header", fuzz_header},
    {"ring", fuzz_ring},
    {"binary", fuzz_binary},
    {"python", fuzz_python},
    {"node", fuzz_node},
    {"machine_code", fuzz_machine_code},
    {"symbol", fuzz_symbol},
    {"perf_map", fuzz_perf_map},
    {"hotspot", fuzz_hotspot},
    {"kallsyms", fuzz_kallsyms},
    {"maps", fuzz_maps},
    {"stack_sample", fuzz_stack_sample},
    {"walk", fuzz_walk},
    {"stack_answer", fuzz_stack_answer},
    {0},
};
