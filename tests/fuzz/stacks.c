#include "fuzz/stacks.h"

#include <sys/mman.h>

#include "collectors/helper/address_spaces.h"
#include "collectors/helper/budget.h"
#include "collectors/helper/demangle.h"
#include "collectors/helper/epilogue.h"
#include "collectors/helper/frame.h"
#include "collectors/helper/kernel_symbols.h"
#include "collectors/helper/walk.h"
#include "collectors/profile/history.h"
#include "exporter/formats/profile.h"
#include "support/test.h"

static int file_with(const char *text, size_t size) {
    int fd = memfd_create("input", MFD_CLOEXEC);
    REQUIRE(write(fd, text, size) == (ssize_t)size);
    return fd;
}

// Returns whether the address has the name `f`.
static bool look_at(const Binary *binary, uint64_t offset, bool is_interrupted, ProblemSet *found) {
    static const uint64_t stack[32];
    CodeDraft draft;
    draft.frame = (Buffer){0};
    bool is_f = false;
    if (binary_describe(binary, "/x", offset, is_interrupted, &draft) == 0) {
        Thread thread = {.stack = stack, .stack_size = sizeof stack};
        if (draft.code.rules) {
            rules_have_set_frame(draft.code.rules, &thread);
            rules_apply(draft.code.rules, &thread);
        }
        REQUIRE(frame_is_valid(draft.code.frame, draft.frame.length));
        is_f = text_equal(frame_name(draft.code.frame), "f");
        *found |= draft.code.problems;
    }
    buffer_free(&draft.frame);
    return is_f;
}

// A sound program, with a function `f` near the start of its code.
bool fuzz_binary(const char *text, size_t size) {
    CLEANUP(close_fd) int fd = file_with(text, size);
    // So that one corpus serves both architectures.
    uint16_t machine = IS_X86 ? EM_X86_64 : EM_AARCH64;
    REQUIRE(pwrite(fd, &machine, sizeof machine, offsetof(Elf64_Ehdr, e_machine)) > 0);
    budget_set(32 << 20, NULL);
    CLEANUP(elf_file_close) ElfFile file = {0};
    if (elf_file_open(&file, fd, NULL, size) < 0 || !file.is_64_bit)
        return false;
    CLEANUP(symbols_free) Symbols for_probes = {0};
    symbols_read_go(&for_probes, &file);
    CLEANUP(binary_free) Binary binary;
    take_fd(&fd);
    binary_open(&binary, &file, 0, "/x", "/usr/lib/debug\0");
    bool has_f = false;
    ProblemSet found = binary.problems;
    for (uint64_t offset = 0; offset < MIN(size, 1024); offset += 4)
        has_f |= look_at(&binary, offset, offset % 8 == 0, &found);
    return has_f && !(found & PROBLEM(STACK_FILE_DAMAGED));
}

// Instructions of either architecture, from whose start a return is found. So that one corpus
// serves both, arm64's begin at byte 64.
bool fuzz_machine_code(const char *text, size_t size) {
    ElfFile file = {.fd = -1, .bytes = (char *)text, .size = size};
    CodeReader code = {.file = &file, .end = size};
    uint64_t start = IS_X86 ? 0 : 64;
    FrameLayout layout;
    code_has_set_frame(&code, start, size);
    code_passes_result_on(&code, start + 8);
    code_is_sigreturn(&code, start);
    epilogue_find_layout(&code, start, true, &layout);
    if (!epilogue_find_layout(&code, start, false, &layout))
        return false;
    REQUIRE(layout.size > 0 && layout.return_at < 0 && layout.frame_pointer_at <= 0);
    return true;
}

// A symbol of C++ whose name ends with ::insert.
bool fuzz_symbol(const char *text, UNUSED size_t size) {
    char name[MAX_NAME_BYTES];
    demangle(text, name);
    return text_ends_with(name, "::insert");
}

// It has `f` at 0x1000. The file grows between two looks.
bool fuzz_perf_map(const char *text, size_t size) {
    CLEANUP(close_fd) int fd = file_with(text, size / 2);
    CLEANUP(perf_map_free) PerfMap map = {0};
    REQUIRE(perf_map_update(&map, fd) == 0);
    for (uint64_t address = 0xf00; address < 0x1100; address += 0x80)
        REQUIRE(perf_map_search(&map, fd, address));
    REQUIRE(write(fd, text + size / 2, size - size / 2) >= 0);
    REQUIRE(perf_map_update(&map, fd) == 0);
    const JitFunction *function = perf_map_search(&map, fd, 0x1000);
    const JitFunction *known = (const JitFunction *)map.known.data;
    for (size_t i = 1; i < map.known.length / sizeof *known; i++)
        REQUIRE(known[i].start >= known[i - 1].end);
    return text_equal(function->name, "f");
}

// Likewise.
bool fuzz_kallsyms(const char *text, size_t size) {
    CLEANUP(close_file) FILE *list = fmemopen((void *)text, size, "r");
    CLEANUP(symbols_free) Symbols symbols = {0};
    if (!list || kernel_symbols_parse(&symbols, list) < 0)
        return false;
    const Symbol *symbol = symbols_find(&symbols, 0x1000);
    return symbol && text_equal(symbols.names + symbol->name, "f");
}

// A line for the code of /f.
bool fuzz_maps(const char *text, size_t size) {
    CLEANUP(close_file) FILE *maps = fmemopen((void *)text, size, "r");
    bool has_f = false;
    for (MapsLine line; maps && maps_next_code(maps, &line);) {
        MappedFile *file = file_new(line.major, line.inode, line.path, 1);
        has_f |= text_equal(file->name->path, "/f");
        file_release(file);
    }
    return has_f;
}

// Records of one process, of which the last is a sample with a stack.
bool fuzz_stack_sample(const char *text, size_t size) {
    char *copy = malloc(size + 1);
    memcpy(copy, text, size);
    bool is_decoded = false;
    for (size_t offset = 0; size - offset >= sizeof(struct perf_event_header);) {
        const struct perf_event_header *record = (const void *)(copy + offset);
        if (record->size == 0 || record->size % 8 != 0 || record->size > size - offset)
            break;
        offset += record->size;
        spaces_follow(record);
        RawSample sample;
        is_decoded =
            record_decode_sample(record, RECORD_BASICS | RECORD_STACKS | PERF_SAMPLE_RAW, &sample);
        if (is_decoded)
            REQUIRE((const char *)sample.stack + sample.stack_size <= copy + offset);
    }
    spaces_forget();
    free(copy);
    return is_decoded;
}

static void map_code(uint64_t start, const char *path) {
    struct {
        struct perf_event_header header;
        uint32_t pid, tid;
        uint64_t start, size, offset, identity[4];
        char path[16];
        uint64_t basics[RECORD_BASIC_WORDS];
    } record = {.header = {.type = PERF_RECORD_MMAP2, .size = sizeof record},
                .pid = 1,
                .start = start,
                .size = 0x2000,
                .basics[RECORD_BASIC_WORDS - 2] = UINT64_MAX};
    snprintf(record.path, sizeof record.path, "%s", path);
    spaces_follow(&record.header);
}

// Words: the pc, the stack pointer and the frame pointer; three of the kernel's chain; and the
// stack. It has a JIT compiler's code at 0x10000, a return probe's at 0x20000 and the vdso at
// 1 << 32. A sound one has three frames.
bool fuzz_walk(const char *text, size_t size) {
    static uint64_t problems[FILE_PROBLEMS];
    uint64_t registers[3];
    enum { CHAIN_LENGTH = 3, PC = IS_X86 ? 8 : 32 }; // in perf's order
    if (size < sizeof registers + CHAIN_LENGTH * sizeof(uint64_t))
        return false;
    memcpy(registers, text, sizeof registers);
    size = (size - sizeof registers) & ~(size_t)7;
    SampleMessage *sample = malloc(sizeof *sample + size);
    *sample = (SampleMessage){
        .time_ns = UINT64_MAX,
        .pid = 1,
        .tid = 1,
        .chain_length = CHAIN_LENGTH,
        .stack_size = (uint32_t)(size - CHAIN_LENGTH * sizeof(uint64_t)),
        .has_registers = true,
        .registers = {
            [PC] = registers[0], [REGISTER_SP] = registers[1], [REGISTER_FP] = registers[2]}};
    memcpy(sample->words, text + sizeof registers, size);
    files_open("", problems, 1 << 20);
    REQUIRE(spaces_find(sample));
    map_code(0x10000, "//anon");
    map_code(0x20000, "[uprobes]");
    map_code(UINT64_C(1) << 32, "[vdso]");

    CLEANUP(buffer_free) Buffer answer = {0};
    Message head = {0};
    buffer_add(&answer, &head, sizeof head);
    walk_sample(sample, 32 << 10, 1, &answer, &head);
    head.size = (uint32_t)answer.length;
    memcpy(answer.data, &head, sizeof head);
    Unwound unwound;
    REQUIRE(unwound_parse(&unwound, (const Message *)answer.data));
    REQUIRE(unwound.is_complete || unwound.problems & TRUNCATING_PROBLEMS); // never in silence
    spaces_forget();
    free(sample);
    return unwound.count == 3;
}

// The frames of an unwinder's answer, all the way into both formats.
bool fuzz_stack_answer(const char *text, size_t size) {
    CLEANUP(buffer_free) Buffer answer = {0};
    buffer_add(
        &answer,
        &(Message){.kind = MESSAGE_TRUNCATED_STACK, .size = (uint32_t)(sizeof(Message) + size)},
        sizeof(Message));
    buffer_add(&answer, text, size);
    Unwound unwound;
    if (!unwound_parse(&unwound, (const Message *)answer.data))
        return false;
    CLEANUP(history_close) StackHistory history;
    history_open(&history);
    history.max_bytes = SIZE_MAX;
    for (int i = 0; i < 2; i++)
        history_add_sample(&history, &(SampleFacts){.weight = 21}, &unwound);
    CLEANUP(arena_free) Arena arena = {0};
    CLEANUP(buffer_free) Buffer out = {0};
    StackRows rows = {0};
    REQUIRE(history_select(&history, &(StackQuery){.until_ns = 1}, &arena, &rows) == 0);
    REQUIRE(folded_write(rows, &out) == 0);
    REQUIRE(count_occurrences(buffer_string(&out), ";") == unwound.count);
    REQUIRE(count_occurrences(buffer_string(&out), "\n") == 1);
    REQUIRE(text_ends_with(buffer_string(&out), " 42\n"));
    CLEANUP(pprof_free) PprofDraft draft;
    REQUIRE(pprof_gather(&draft, &history, &(StackQuery){.until_ns = 1},
                         &(ProfileInfo){.type = "cpu", .unit = "nanoseconds"}) == 0);
    REQUIRE(pprof_pack(&draft, &out) == 0);
    history_drop_before(&history, 1);
    REQUIRE(history.bytes == 0);
    return true;
}
