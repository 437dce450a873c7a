#include "collectors/helper/binary.h"

#include <inttypes.h>
#include <lzma.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "collectors/helper/demangle.h"
#include "collectors/helper/epilogue.h"

enum { MAX_CHECKSUMMED_BYTES = 256 << 20, MAX_KEPT_BYTES = 256 << 10, ENTRY_BYTES = 128 };

typedef struct {
    NameFile *names;
    const ElfFile *stripped;
    uint32_t pid;
    uint32_t checksum;
    int result;
} DebugSearch;

static bool has_checksum(const ElfFile *file, uint32_t expected) {
    uint8_t piece[1 << 16];
    uint32_t checksum = 0;
    if (file->size > MAX_CHECKSUMMED_BYTES)
        return false;
    for (uint64_t done = 0; done < file->size; done += sizeof piece) {
        size_t size = MIN(file->size - done, sizeof piece);
        if (elf_file_read(file, done, size, piece) < 0)
            return false;
        checksum = lzma_crc32(piece, size, checksum);
    }
    return checksum == expected;
}

static int read_if_it_fits(const DebugSearch *search, OpenKind where, const char *path) {
    CLEANUP(close_fd) int fd = opener_open(where, search->pid, path);
    CLEANUP(elf_file_close) ElfFile file = {0};
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0 ||
        elf_file_open(&file, fd, NULL, (uint64_t)status.st_size) < 0)
        return -ENOENT;
    const char *build_id = search->stripped->build_id;
    bool fits =
        build_id[0] ? text_equal(build_id, file.build_id) : has_checksum(&file, search->checksum);
    NameFile *names = search->names;
    TRY(fits ? symbol_index_open(&names->symbols, &file, ".symtab") : -ENOENT);
    SWAP(names->file, file);
    take_fd(&fd);
    names->where = where;
    names->modified = status.st_mtim;
    return (names->path = strdup(path)) ? 0 : -ENOMEM;
}

static void try_path(DebugSearch *search, const char *path) {
    if (search->result == -ENOENT)
        search->result = read_if_it_fits(search, OPEN_IN_ROOT, path);
    if (search->result == -ENOENT)
        search->result = read_if_it_fits(search, OPEN_IN_ROOTFS, path);
}

#define FOR_EACH_DIR(dir, dirs) for (const char *dir = (dirs); *dir; dir += strlen(dir) + 1)

// The section has a file's name, and in its last four bytes that file's checksum.
static void follow_debug_link(DebugSearch *search, const char *path, const char *debug_dirs) {
    char name[NAME_MAX + 8] = "";
    GElf_Shdr section;
    const char *slash = strrchr(path, '/');
    if (!slash || !elf_file_find(search->stripped, ".gnu_debuglink", &section) ||
        section.sh_size <= sizeof search->checksum || section.sh_size >= sizeof name ||
        elf_file_read(search->stripped, section.sh_offset, section.sh_size, name) < 0)
        return;
    memcpy(&search->checksum, name + section.sh_size - sizeof search->checksum,
           sizeof search->checksum);
    int length = (int)(slash - path);
    char candidate[PATH_MAX];
    if (path_format(candidate, "%.*s/%s", length, path, name) == 0)
        try_path(search, candidate);
    if (path_format(candidate, "%.*s/.debug/%s", length, path, name) == 0)
        try_path(search, candidate);
    FOR_EACH_DIR (dir, debug_dirs)
        if (path_format(candidate, "%s%.*s/%s", dir, length, path, name) == 0)
            try_path(search, candidate);
}

// Looks where gdb would for the symbols that were stripped into a debug file. That is used only if
// its build id, or else its checksum, is the right one. -ENOENT without one.
static int open_debug_file(NameFile *names, const ElfFile *file, uint32_t pid, const char *path,
                           const char *debug_dirs) {
    DebugSearch search = {.names = names, .stripped = file, .pid = pid, .result = -ENOENT};
    const char *id = file->build_id;
    char candidate[PATH_MAX];
    FOR_EACH_DIR (dir, debug_dirs)
        if (id[0] && path_format(candidate, "%s/.build-id/%.2s/%s.debug", dir, id, id + 2) == 0)
            try_path(&search, candidate);
    follow_debug_link(&search, path, debug_dirs);
    return search.result;
}

static ProblemSet problems_of(int result) {
    if (result == -ENOMEM)
        return PROBLEM(STACK_FILE_TOO_LARGE);
    return result == 0 || result == -ENOENT ? 0 : PROBLEM(STACK_FILE_DAMAGED);
}

static bool note_result(Binary *binary, int result) {
    binary->problems |= problems_of(result);
    return result == 0;
}

static int open_mini_debug_info(NameFile *names, const ElfFile *file) {
    CLEANUP(buffer_free) Buffer plain = {0};
    TRY(symbols_inflate_mini_debug_info(file, &plain));
    char *bytes = realloc(plain.data, plain.length + 1) ?: plain.data;
    plain.data = NULL;
    TRY(elf_file_open(&names->file, -1, bytes, plain.length));
    return symbol_index_open(&names->symbols, &names->file, ".symtab");
}

static void open_names(Binary *binary, uint32_t pid, const char *path, const char *debug_dirs) {
    const ElfFile *file = &binary->file;
    note_result(binary, go_table_open(&binary->go, file));
    if (note_result(binary, symbol_index_open(&binary->symbols, file, ".symtab")))
        return;
    note_result(binary, symbol_index_open(&binary->symbols, file, ".dynsym"));
    note_result(binary, open_debug_file(&binary->names, file, pid, path, debug_dirs));
    if (binary->names.symbols.count == 0)
        note_result(binary, open_mini_debug_info(&binary->names, file));
}

static bool is_pie(const ElfFile *file, const GElf_Phdr *dynamic) {
    Elf64_Dyn entries[64];
    size_t count = MIN(dynamic->p_filesz / sizeof *entries, ARRAY_SIZE(entries));
    if (elf_file_read(file, dynamic->p_offset, count * sizeof *entries, entries) < 0)
        return false;
    for (size_t i = 0; i < count; i++)
        if (entries[i].d_tag == DT_FLAGS_1)
            return entries[i].d_un.d_val & DF_1_PIE;
    return false;
}

// Returns whether it is a program that loads no libraries.
static bool read_segments(Binary *binary) {
    const ElfFile *file = &binary->file;
    bool is_program = file->header.e_type == ET_EXEC;
    bool has_loader = false;
    GElf_Phdr segment;
    for (int i = 0; i < file->header.e_phnum && gelf_getphdr(file->elf, i, &segment); i++) {
        if (segment.p_type == PT_LOAD && segment.p_flags & PF_X &&
            binary->segment_count < MAX_SEGMENTS)
            binary->segments[binary->segment_count++] = (struct Segment){
                .offset = segment.p_offset, .address = segment.p_vaddr, .size = segment.p_filesz};
        has_loader |= segment.p_type == PT_INTERP;
        is_program |= segment.p_type == PT_DYNAMIC && is_pie(file, &segment);
    }
    return is_program && !has_loader;
}

static void start_reading(CodeReader *code, const Binary *binary, const struct Segment *segment) {
    code->file = &binary->file;
    code->start = segment->offset;
    code->end = MIN(segment->offset + segment->size, binary->file.size);
    code->error = 0;
    code->window_at = code->window_size = 0;
}

// Only glibc leaves that note. The linker puts its code after the program's, beginning with
// __libc_start_main, which is what the entry calls. musl's code is told by its lack of CFI.
static void find_static_c_library(Binary *binary) {
    GElf_Shdr note;
    if (!elf_file_find(&binary->file, ".note.ABI-tag", &note)) {
        binary->has_static_musl = binary->cfi.count > 0;
        return;
    }
    for (const struct Segment *segment = binary->segments;
         segment < binary->segments + binary->segment_count; segment++) {
        CodeReader code;
        uint64_t called = 0;
        start_reading(&code, binary, segment);
        code_end_of_run(&code, binary->file.header.e_entry - segment->address + segment->offset,
                        &called);
        if (called)
            binary->glibc_start = called - segment->offset + segment->address;
    }
}

// Both or neither.
static void keep_if_small(ElfFile *file, uint64_t first_at, uint64_t first_size, uint64_t second_at,
                          uint64_t second_size) {
    if (file->bytes || second_size == 0 || first_size + second_size > MAX_KEPT_BYTES)
        return;
    elf_file_keep(file, first_at, first_size);
    elf_file_keep(file, second_at, second_size);
}

static void keep_symbols_if_small(ElfFile *file, const SymbolIndex *index) {
    if (index->count > 0)
        keep_if_small(file, index->table_at, index->table_size, index->names_at, index->names_size);
    elf_file_forget_headers(file);
}

void binary_open(Binary *binary, ElfFile *file, uint32_t pid, const char *path,
                 const char *debug_dirs) {
    *binary = (Binary){.file = *file, .names.file.fd = -1};
    *file = (ElfFile){.fd = -1};
    GElf_Shdr text;
    if (!elf_file_find(&binary->file, ".text", &text))
        note_result(binary, -EBADMSG);
    bool is_static = read_segments(binary);
    const Cfi *cfi = &binary->cfi;
    note_result(binary, cfi_open(&binary->cfi, &binary->file));
    if (is_static)
        find_static_c_library(binary);
    open_names(binary, pid, path, debug_dirs);
    keep_if_small(&binary->file, cfi->rows_at, cfi->rows ? 0 : cfi->count * sizeof(CfiRow),
                  cfi->entries_at, cfi->entries_size);
    keep_symbols_if_small(&binary->file, &binary->symbols);
    keep_symbols_if_small(&binary->names.file, &binary->names.symbols);
}

void binary_close_files(Binary *binary) {
    close_fd(&binary->file.fd);
    close_fd(&binary->names.file.fd);
}

int binary_reopen_files(Binary *binary, int fd, uint32_t pid) {
    binary_close_files(binary);
    binary->file.fd = fd;
    NameFile *names = &binary->names;
    if (!names->path || names->file.kept_count == 2)
        return 0;
    CLEANUP(close_fd) int debug_fd = opener_open(names->where, pid, names->path);
    struct stat status;
    if (debug_fd < 0 || fstat(debug_fd, &status) < 0 ||
        (uint64_t)status.st_size != names->file.size ||
        memcmp(&status.st_mtim, &names->modified, sizeof names->modified) != 0)
        return -ESTALE;
    names->file.fd = take_fd(&debug_fd);
    return 0;
}

void binary_free(Binary *binary) {
    binary_close_files(binary);
    cfi_close(&binary->cfi);
    symbol_index_close(&binary->symbols);
    symbol_index_close(&binary->names.symbols);
    elf_file_close(&binary->file);
    elf_file_close(&binary->names.file);
    free(binary->names.file.bytes);
    free(binary->names.path);
}

static size_t bytes_in_memory(const ElfFile *file, const SymbolIndex *symbols) {
    size_t bytes = symbols->count * sizeof *symbols->numbers + (file->bytes ? file->size : 0);
    for (size_t i = 0; i < file->kept_count; i++)
        bytes += file->kept[i].size;
    return bytes;
}

size_t binary_bytes(const Binary *binary) {
    return bytes_in_memory(&binary->file, &binary->symbols) +
           bytes_in_memory(&binary->names.file, &binary->names.symbols) +
           (binary->cfi.rows ? binary->cfi.count * sizeof(CfiRow) : 0);
}

typedef struct {
    const Binary *binary;
    CodeDraft *draft;
    uint64_t offset; // of the pc
    bool is_interrupted;
    uint64_t address; // within the instruction in hand, which for a caller is its call
    NamedFunction function;
    bool has_name;
    bool has_cfi;
    CodeReader code;
    Frame place;
} Description;

// What is wrong with the file spoils just this address. The lack of a descriptor or of memory is
// for the caller to mend.
static int note_lookup(Description *self, int result) {
    if (result == -EBADF || result == -ENOMEM)
        return result;
    self->draft->code.problems |= problems_of(result);
    return 0;
}

static void use_layout(Description *self, const FrameLayout *layout, StepKind step) {
    rules_from_layout(layout, &self->draft->rules);
    self->draft->code.rules = &self->draft->rules.rules;
    self->draft->code.step = step;
}

static void describe_go(Description *self, const GoFrame *frame) {
    // These leave a goroutine for the scheduler's stack, and don't come back.
    static const char *const roots[] = {"runtime.mcall", "runtime.morestack", NULL};
    static const char *const injected[] = {"runtime.asyncPreempt", "runtime.sigpanic0", NULL};
    Code *code = &self->draft->code;
    FrameLayout layout = {.base = REGISTER_SP,
                          .keeps_frame_pointer = frame->size > 0,
                          .is_go = true,
                          .is_injected = text_index(self->function.name, injected) >= 0};
#ifdef __x86_64__
    layout.size = frame->size + 8;
    layout.return_at = -8;
    layout.frame_pointer_at = frame->size > 0 ? -16 : 0;
#else
    layout.size = frame->size;
    layout.return_at = -frame->size;
    layout.frame_pointer_at = frame->size > 0 ? -frame->size - 8 : 0;
#endif
    if (frame->is_outermost || text_index(self->function.name, roots) >= 0)
        code->step = STEP_OUTERMOST;
    else if (frame->size < 0 || frame->switches_stack)
        code->step = frame->size > 0 ? STEP_BY_FRAME_POINTER : STEP_BY_GUESS;
    else
        use_layout(self, &layout, STEP_BY_RULES);
}

static int find_name(Description *self) {
    const Binary *binary = self->binary;
    const NameFile *names = &binary->names;
    int result = symbol_index_find(&names->symbols, &names->file, self->address, &self->function);
    if (result == -ENOENT)
        result = symbol_index_find(&binary->symbols, &binary->file, self->address, &self->function);
    self->has_name = result == 0;
    return note_lookup(self, result);
}

static bool is_in_musl(const Description *self, const char *path) {
    const char *name = strrchr(path, '/') ?: "";
    return self->binary->has_static_musl || text_after(name, "/ld-musl") ||
           text_equal(name, "/libc.so");
}

static void describe_without_cfi(Description *self, const char *path) {
    Code *code = &self->draft->code;
    uint64_t entry = self->binary->file.header.e_entry;
    uint64_t within = self->address + !self->is_interrupted - self->function.start;
    FrameLayout layout;
    bool returns = epilogue_find_layout(&self->code, self->offset, self->is_interrupted, &layout);
    bool has_set_frame =
        self->has_name && code_has_set_frame(&self->code, self->offset - within, self->offset);
    if (returns) {
        layout.keeps_frame_pointer |= has_set_frame && layout.frame_pointer_at == -16;
        use_layout(self, &layout, STEP_BY_INFERRED_RULES);
    } else if ((entry && self->address - entry < ENTRY_BYTES) ||
               (!self->is_interrupted && is_in_musl(self, path) &&
                code_passes_result_on(&self->code, self->offset))) {
        code->step = STEP_OUTERMOST; // so musl calls main, and a thread's function
    } else {
        code->step = has_set_frame ? STEP_BY_FRAME_POINTER : STEP_BY_GUESS;
    }
    // Its start is unknown, and each instruction shouldn't pass for a function of its own.
    if (self->is_interrupted)
        self->place.address +=
            code_end_of_run(&self->code, self->offset, &(uint64_t){0}) - self->offset;
}

static int describe_native(Description *self, const char *path) {
    const Binary *binary = self->binary;
    CodeDraft *draft = self->draft;
    TRY(find_name(self));
    int result = cfi_rules_at(&binary->cfi, &binary->file, self->address, &draft->rules);
    self->has_cfi = result != -ENOENT;
    // The vdso, which is in memory, has it on arm64, and in some kernels with CFI that is wrong.
    if ((!self->has_cfi || binary->file.bytes) && code_is_sigreturn(&self->code, self->offset)) {
        draft->code.step = STEP_OUT_OF_SIGNAL;
    } else if (result == 0) {
        draft->code.rules = &draft->rules.rules;
        draft->code.step = draft->rules.rules.is_outermost ? STEP_OUTERMOST : STEP_BY_RULES;
        self->place.address = draft->rules.rules.function_start;
    } else if (!self->has_cfi) {
        describe_without_cfi(self, path);
    }
    self->place.is_static_c_library = (binary->has_static_musl && !self->has_cfi) ||
                                      (binary->glibc_start && self->address >= binary->glibc_start);
    TRY(note_lookup(self, self->code.error));
    return note_lookup(self, result);
}

static void name_by_place(const char *path, uint64_t address, char name[MAX_NAME_BYTES]) {
    const char *slash = strrchr(path, '/');
    snprintf(name, MAX_NAME_BYTES, "%.255s+0x%" PRIx64, slash ? slash + 1 : path, address);
}

int binary_describe(const Binary *binary, const char *path, uint64_t offset, bool is_interrupted,
                    CodeDraft *draft) {
    // A return address may lie past the end of the function that made the call.
    uint64_t within = offset - !is_interrupted;
    const struct Segment *segment = binary->segments;
    const struct Segment *end = segment + binary->segment_count;
    while (segment < end && within - segment->offset >= segment->size)
        segment++;
    if (segment == end)
        return -ENOENT;
    uint64_t address = within - segment->offset + segment->address;
    Description self = {.binary = binary,
                        .draft = draft,
                        .offset = offset,
                        .is_interrupted = is_interrupted,
                        .address = address,
                        .place = {.address = address,
                                  .segment_start = segment->address,
                                  .segment_end = segment->address + segment->size,
                                  .segment_offset = segment->offset}};
    start_reading(&self.code, binary, segment);
    draft->code = (Code){0};
    draft->frame.length = 0;

    char name[MAX_NAME_BYTES];
    GoFrame go_frame;
    int result = go_table_find(&binary->go, &binary->file, address, &self.function, &go_frame);
    TRY(note_lookup(&self, result));
    if (result == 0) {
        describe_go(&self, &go_frame);
        snprintf(name, sizeof name, "%.*s", MAX_NAME_BYTES - 1, self.function.name);
    } else {
        TRY(describe_native(&self, path));
        if (self.has_name)
            demangle(self.function.name, name);
        else
            name_by_place(path, self.place.address, name);
    }
    bool has_name = result == 0 || self.has_name;
    if (has_name)
        self.place.address = self.function.start;
    frame_write(&draft->frame, &self.place, name, path, binary->file.build_id);
    if (draft->frame.failed)
        return -ENOMEM;
    Code *code = &draft->code;
    code->frame = (const Frame *)draft->frame.data;
    if (!has_name && !(code->problems |= binary->problems))
        code->problems = frame_is_in_c_library(code->frame) || binary->file.bytes
                             ? PROBLEM(STACK_STRIPPED_LIBRARY)
                             : PROBLEM(STACK_STRIPPED);
    return 0;
}

void binary_write_unread_frame(uint64_t offset, const char *path, Buffer *out) {
    char name[MAX_NAME_BYTES];
    name_by_place(path, offset, name);
    frame_write(out, &(Frame){.address = offset, .segment_end = UINT32_MAX}, name, path, "");
}
