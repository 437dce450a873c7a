#include "collectors/linux/events/table_json.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/json.h"
#include "base/table.h"
#include "base/text.h"

// The largest of Linux 7.3 has 18 files and 5,770 events.
enum { MAX_FILES = 256, MAX_EVENTS = 50000, MAX_VALUE_BYTES = 200, MAX_MAPFILE_BYTES = 1 << 16 };

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789_-.:="

// The keys that matter. Those from CODE on are numbers, and those from UMASK on are plain terms.
// clang-format off
typedef enum {
    NAME, STANDARD, UNIT, COMPAT, SCALE, FILTER,
    CODE, EXTENSION, CONFIG, EVENT_ID, MSR, MSR_VALUE, UMASK_EXTENSION,
    UMASK, COUNTER_MASK, INVERT, EDGE, ANY_THREAD, PORT_MASK, FC_MASK, READ_WRITE_MASK, NODE_TYPE,
    ALL_CORES, ALL_SLICES, SLICE_ID, THREAD_MASK, KEY_COUNT
} Key;
static const char *const keys[KEY_COUNT][2] = {
    {"EventName"}, {"ArchStdEvent"}, {"Unit"}, {"Compat"}, {"ScaleUnit"}, {"Filter"},
    {"EventCode"}, {"ExtSel"}, {"ConfigCode"}, {"EventidCode"}, {"MSRIndex"}, {"MSRValue"},
    {"UMaskExt"}, {"UMask", "umask"}, {"CounterMask", "cmask"}, {"Invert", "inv"},
    {"EdgeDetect", "edge"}, {"AnyThread", "any"}, {"PortMask", "ch_mask"}, {"FCMask", "fc_mask"},
    {"RdWrMask", "rdwrmask"}, {"NodeType", "type"}, {"EnAllCores", "enallcores"},
    {"EnAllSlices", "enallslices"}, {"SliceId", "sliceid"}, {"ThreadMask", "threadmask"},
};
// clang-format on

typedef struct {
    const char *texts[KEY_COUNT]; // in lower case; NULL where it has none
    uint64_t numbers[KEY_COUNT];
} JsonEvent;

typedef struct {
    Arena arena;
    bool is_reading_standard;
    Table standard;  // the architecture's entries, by name
    JsonEvent entry; // so far
    char values[KEY_COUNT][MAX_VALUE_BYTES + 1];
    size_t event_count;
    const char *pmu; // of the last heading
    Buffer out;
} JsonReader;

static const char *translate(const char *word, const char *const pairs[][2]) {
    for (; (*pairs)[0]; pairs++)
        if (text_equal((*pairs)[0], word))
            return (*pairs)[1];
    return NULL;
}

static const char *pmu_of(Arena *arena, const char *unit) {
    static const char *const pmus[][2] = {{"l3pmc", "amd_l3"},
                                          {"dfpmc", "amd_df"},
                                          {"umcpmc", "amd_umc"},
                                          {"cbo", "uncore_cbox"},
                                          {"upi ll", "uncore_upi"},
                                          {"imph-u", "uncore_arb"},
                                          {0}};
    const char *known = unit ? translate(unit, pmus) : "cpu";
    if (known)
        return known;
    bool is_whole = text_after(unit, "cpu") || text_after(unit, "arm_");
    return arena_printf(arena, "%s%s", is_whole ? "" : "uncore_", unit);
}

// The term of an unknown register is one that no PMU has, so the event is refused.
static const char *msr_term(uint64_t msr) {
    if (msr == 0x1a6 || msr == 0x1a7 || (msr >= 0x3e0 && msr <= 0x3e3))
        return "offcore_rsp";
    if (msr == 0x3f6)
        return "ldlat";
    return msr == 0x3f7 ? "frontend" : "unknown_msr";
}

static void add_term(Buffer *out, const char *separator, const char *name, uint64_t value) {
    buffer_printf(out, value < 10 ? "%s%s=%" PRIu64 : "%s%s=%#" PRIx64, separator, name, value);
}

// Skylake's CHA has two filter registers, and the kernel takes the one for opcodes in the upper
// half of config1. Some of perf's entries give it in the lower half, where it filters nothing.
static void add_filter(Buffer *out, const JsonEvent *entry) {
    const char *config1 = text_after(entry->texts[FILTER], "config1=");
    uint64_t value = 0;
    if (text_equal(entry->texts[UNIT], "cha") && config1 && text_to_u64(config1, &value) == 0 &&
        value <= UINT32_MAX)
        add_term(out, ",", "config1", value << 32);
    else
        buffer_printf(out, ",%s", entry->texts[FILTER]);
}

static void add_terms(Buffer *out, JsonEvent entry) {
    // The vendor's codes for these only number a fixed counter; the kernel wants the general event.
    static const char *const fixed[][2] = {{"inst_retired.any", "event=0xc0"},
                                           {"cpu_clk_unhalted.thread", "event=0x3c"},
                                           {"cpu_clk_unhalted.core", "event=0x3c"},
                                           {"cpu_clk_unhalted.thread_any", "event=0x3c,any=1"},
                                           {"cpu_clk_unhalted.ref", "event=0,umask=3"},
                                           {0}};
    uint64_t *numbers = entry.numbers;
    const char *fixed_terms = translate(entry.texts[NAME], fixed);
    if (fixed_terms) {
        buffer_add_text(out, fixed_terms);
        return;
    }
    if (entry.texts[CONFIG])
        add_term(out, "", "config", numbers[CONFIG]);
    else if (entry.texts[EVENT_ID])
        add_term(out, "", "eventid", numbers[EVENT_ID]);
    else
        add_term(out, "", "event", numbers[CODE] | numbers[EXTENSION] << 8);
    if (!numbers[PORT_MASK] && !numbers[FC_MASK])
        numbers[UMASK] |= numbers[UMASK_EXTENSION] << 8;
    for (Key key = UMASK; key < KEY_COUNT; key++)
        if (numbers[key])
            add_term(out, ",", keys[key][1], numbers[key]);
    if (numbers[MSR])
        add_term(out, ",", msr_term(numbers[MSR]), numbers[MSR_VALUE]);
    if (entry.texts[FILTER])
        add_filter(out, &entry);
}

static bool is_made_of(const char *text, const char *characters) {
    return text[0] && !text[strspn(text, characters)];
}

static int add_event(JsonReader *reader, const JsonEvent *entry, Error *error) {
    const char *name = entry->texts[NAME];
    const char *pmu = pmu_of(&reader->arena, entry->texts[UNIT]);
    if (!is_made_of(name, NAME_CHARACTERS))
        return FAIL(error, -EINVAL, "'%s' is no event name; use letters, digits and _-.:=", name);
    if (!is_made_of(entry->texts[FILTER] ?: "-", NAME_CHARACTERS ","))
        return FAIL(error, -EINVAL, "the Filter of %s is not of the form term=value,...", name);
    // These are for one revision of a PMU, or for one with a compound name. Sysfs has them too.
    if (entry->texts[COMPAT] || !is_made_of(pmu, NAME_CHARACTERS))
        return 0;
    if (!text_equal(pmu, reader->pmu))
        buffer_printf(&reader->out, "@%s *\n", pmu);
    reader->pmu = pmu;
    buffer_printf(&reader->out, "%s ", name);
    add_terms(&reader->out, *entry);
    char *unit = NULL;
    double bytes = strtod(entry->texts[SCALE] ?: "", &unit);
    // Nine UPI flits carry 64 bytes. perf has that as 7.11E-06Bytes, and so means megabytes.
    if (text_equal(entry->texts[SCALE], "7.11e-06bytes"))
        bytes = 64.0 / 9;
    if (text_equal(unit, "bytes") && bytes > 0 && bytes <= UINT32_MAX)
        buffer_printf(&reader->out, " %.10G", bytes);
    buffer_add_char(&reader->out, '\n');
    return 0;
}

static int keep_standard(JsonReader *reader, const JsonEvent *entry, Error *error) {
    JsonEvent *kept = arena_alloc(&reader->arena, sizeof *kept);
    if (!kept)
        return FAIL_NO_MEMORY(error);
    *kept = *entry;
    for (Key key = 0; key < KEY_COUNT; key++)
        if (entry->texts[key])
            kept->texts[key] = arena_printf(&reader->arena, "%s", entry->texts[key]);
    const char *name = kept->texts[NAME];
    if (!table_get(&reader->standard, name, strlen(name)) &&
        table_put(&reader->standard, name, strlen(name), kept) < 0)
        return FAIL_NO_MEMORY(error);
    return 0;
}

// Metrics are inherited in the same way, so a name that is no event's is no mistake.
static void inherit(const JsonReader *reader, JsonEvent *entry) {
    const char *name = entry->texts[STANDARD];
    const JsonEvent *standard = table_get(&reader->standard, name, strlen(name));
    for (Key key = 0; standard && key < KEY_COUNT; key++) {
        if (entry->texts[key])
            continue;
        entry->texts[key] = standard->texts[key];
        entry->numbers[key] = standard->numbers[key];
    }
}

static int end_entry(JsonReader *reader, Error *error) {
    JsonEvent entry = reader->entry;
    reader->entry = (JsonEvent){0};
    if (entry.texts[STANDARD])
        inherit(reader, &entry);
    if (!entry.texts[NAME])
        return 0;
    if (++reader->event_count > MAX_EVENTS)
        return FAIL(error, -EFBIG, "the tables hold over %d events", MAX_EVENTS);
    return reader->is_reading_standard ? keep_standard(reader, &entry, error)
                                       : add_event(reader, &entry, error);
}

static int take_value(JsonReader *reader, Key key, const char *text, Error *error) {
    if (strlen(text) > MAX_VALUE_BYTES)
        return FAIL(error, -EINVAL, "a value of %s is over %d bytes long", keys[key][0],
                    MAX_VALUE_BYTES);
    char *value = reader->values[key];
    size_t length = 0;
    // Of a list of codes, any one will do.
    for (; text[length] && (key < CODE || text[length] != ','); length++)
        value[length] = (char)tolower((unsigned char)text[length]);
    value[length] = '\0';
    reader->entry.texts[key] = value;
    if (key >= CODE && text_to_u64(value, &reader->entry.numbers[key]) < 0)
        return FAIL(error, -EINVAL, "%s takes a decimal or 0x number, not '%s'", keys[key][0],
                    text);
    return 0;
}

static int visit(const char *path, const char *text, void *data, Error *error) {
    JsonReader *reader = data;
    if (!text)
        return text_equal(path, "[") ? end_entry(reader, error) : 0;
    for (Key key = 0; key < KEY_COUNT; key++)
        if (text_equal(text_after(path, "[{"), keys[key][0]))
            return take_value(reader, key, text, error);
    return 0;
}

static int read_files(JsonReader *reader, const char *directory, Error *error) {
    NameList names = {0};
    int result = directory_list(&reader->arena, directory, &names);
    if (result < 0)
        return FAIL(error, result, "%s: %s", directory, strerror(-result));
    size_t count = 0;
    FOR_EACH (name, names) {
        if (!text_ends_with(*name, ".json") || (*name)[0] == '.')
            continue;
        if (++count > MAX_FILES)
            return FAIL(error, -EFBIG, "%s holds over %d JSON files", directory, MAX_FILES);
        const char *path = arena_printf(&reader->arena, "%s/%s", directory, *name);
        result = json_scan_all(path, visit, reader, error);
        if (result < 0)
            return FAIL(error, result, "%s: %s", path, error->message);
    }
    return 0;
}

// Lines are PATTERN,VERSION,DIRECTORY,TYPE. Leaves `model` alone if none is for this CPU.
static int find_model(Arena *arena, const char *mapfile, const CpuModel *cpu, const char **model,
                      Error *error) {
    CLEANUP(buffer_free) Buffer content = {0};
    int result = file_read(mapfile, MAX_MAPFILE_BYTES, &content);
    if (result < 0)
        return FAIL(error, result, "%s: %s", mapfile, file_strerror(result));
    char *rest = (char *)arena_printf(arena, "%s", buffer_string(&content));
    rest += text_after(rest, "\xef\xbb\xbf") ? 3 : 0;
    for (int number = 1; rest && rest[0]; number++) {
        char *line = strsep(&rest, "\n");
        if (line[0] == '#' || !line[strspn(line, " \t\r")])
            continue;
        const char *pattern = strsep(&line, ",");
        strsep(&line, ",");
        const char *directory = strsep(&line, ",\r");
        result = directory ? cpu_model_matches(cpu, pattern, error)
                           : FAIL(error, -EINVAL, "not of the form ID,VERSION,DIRECTORY,TYPE");
        if (result < 0)
            return FAIL(error, result, "%s:%d: %s", mapfile, number, error->message);
        if (result > 0) {
            *model = directory;
            break;
        }
    }
    return 0;
}

// The directory with this architecture's mapfile.csv, or NULL.
static const char *find_architecture(Arena *arena, const char *directory, const CpuModel *cpu) {
    const char *name = text_equal(cpu->vendor, "arm") ? "arm64" : "x86";
    const char *const places[] = {directory, arena_printf(arena, "%s/%s", directory, name),
                                  arena_printf(arena, "%s/arch/%s", directory, name)};
    for (size_t i = 0; i < ARRAY_SIZE(places); i++)
        if (file_try("%s/mapfile.csv", places[i]) != -ENOENT)
            return places[i];
    return NULL;
}

static int read_table(JsonReader *reader, const char *directory, const CpuModel *cpu,
                      Error *error) {
    Arena *arena = &reader->arena;
    const char *architecture = find_architecture(arena, directory, cpu);
    if (architecture) {
        const char *model = NULL;
        TRY(find_model(arena, arena_printf(arena, "%s/mapfile.csv", architecture), cpu, &model,
                       error));
        if (!model)
            return 0;
        directory = arena_printf(arena, "%s/%s", architecture, model);
    } else if (file_try("%s/../../mapfile.csv", directory) == 0) {
        architecture = arena_printf(arena, "%s/../..", directory); // as in arm64/VENDOR/MODEL
    }
    reader->is_reading_standard = true;
    if (architecture)
        TRY(read_files(reader, architecture, error));
    reader->is_reading_standard = false;
    TRY(read_files(reader, directory, error));
    if (reader->out.length == 0)
        return FAIL(error, -EINVAL,
                    "%s holds no events; give tools/perf/pmu-events of the kernel's source",
                    directory);
    return 0;
}

int table_json_read(Arena *arena, const char *directory, const CpuModel *cpu, const char **table,
                    Error *error) {
    JsonReader reader = {0};
    int result = read_table(&reader, directory, cpu, error);
    *table = reader.out.length > 0 ? arena_text(arena, reader.out.data, reader.out.length) : NULL;
    if (reader.arena.failed || reader.out.failed || arena->failed)
        result = FAIL_NO_MEMORY(error);
    else if (result < 0)
        error_format(error, "--path.event-tables: %s", error->message);
    table_free(&reader.standard);
    buffer_free(&reader.out);
    arena_free(&reader.arena);
    return result;
}
