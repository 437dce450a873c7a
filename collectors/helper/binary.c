#include "collectors/helper/binary.h"

#include <inttypes.h>
#include <lzma.h>
#include <stdlib.h>
#include <sys/stat.h>

#define HAVE_DECL_BASENAME 1 // or libiberty.h declares it again, and differently
#include <libiberty/demangle.h>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "collectors/helper/opener.h"

enum { MAX_MANGLED_BYTES = 2048, MAX_CHECKSUMMED_BYTES = 256 << 20 };

typedef struct {
    Symbols *symbols;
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
    return fits ? symbols_read(search->symbols, &file, ".symtab") : -ENOENT;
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
static int read_debug_file(Symbols *symbols, const ElfFile *file, uint32_t pid, const char *path,
                           const char *debug_dirs) {
    DebugSearch search = {.symbols = symbols, .stripped = file, .pid = pid, .result = -ENOENT};
    const char *id = file->build_id;
    char candidate[PATH_MAX];
    FOR_EACH_DIR (dir, debug_dirs)
        if (id[0] && path_format(candidate, "%s/.build-id/%.2s/%s.debug", dir, id, id + 2) == 0)
            try_path(&search, candidate);
    follow_debug_link(&search, path, debug_dirs);
    return search.result;
}

static bool note_result(Binary *binary, int result) {
    binary->is_damaged |= result == -EBADMSG || result == -ENOEXEC;
    binary->is_too_large |= result == -ENOMEM;
    return result == 0;
}

static void read_segments(Binary *binary, const ElfFile *file) {
    GElf_Phdr segment;
    for (int i = 0; i < file->header.e_phnum && gelf_getphdr(file->elf, i, &segment); i++)
        if (segment.p_type == PT_LOAD && segment.p_flags & PF_X &&
            binary->segment_count < MAX_SEGMENTS)
            binary->segments[binary->segment_count++] = (struct Segment){
                .offset = segment.p_offset, .address = segment.p_vaddr, .size = segment.p_filesz};
}

static void read_names(Binary *binary, const ElfFile *file, uint32_t pid, const char *path,
                       const char *debug_dirs) {
    Symbols *tables = binary->symbols;
    note_result(binary, symbols_read_go(&tables[0], file));
    if (note_result(binary, symbols_read(&tables[1], file, ".symtab")) ||
        note_result(binary, read_debug_file(&tables[1], file, pid, path, debug_dirs)))
        return;
    note_result(binary, symbols_read(&tables[1], file, ".dynsym"));
    note_result(binary, symbols_read_mini_debug_info(&tables[2], file));
}

void binary_read(Binary *binary, ElfFile *file, uint32_t pid, const char *path,
                 const char *debug_dirs) {
    GElf_Shdr text;
    *binary =
        (Binary){.entry = file->header.e_entry, .is_damaged = !elf_file_find(file, ".text", &text)};
    memcpy(binary->build_id, file->build_id, sizeof binary->build_id);
    read_segments(binary, file);
    // The CFI comes first, as whole stacks matter more than one file's names. It takes the Elf.
    CLEANUP(elf_file_close) ElfFile again = {0};
    note_result(binary, cfi_open(&binary->cfi, file));
    if (note_result(binary, elf_file_open(&again, file->fd, file->bytes, file->size)))
        read_names(binary, &again, pid, path, debug_dirs);
}

void binary_free(Binary *binary) {
    cfi_close(&binary->cfi);
    for (size_t i = 0; i < SYMBOL_TABLES; i++)
        symbols_free(&binary->symbols[i]);
}

const struct Segment *binary_segment(const Binary *binary, uint64_t offset) {
    for (size_t i = 0; i < binary->segment_count; i++)
        if (offset - binary->segments[i].offset < binary->segments[i].size)
            return &binary->segments[i];
    return NULL;
}

// Without parameters and without a symbol's version. Rust's older scheme looks like C++'s.
static void demangle(const char *symbol, char name[MAX_NAME_BYTES]) {
    char bare[MAX_MANGLED_BYTES];
    snprintf(bare, sizeof bare, "%s", symbol);
    bare[strcspn(bare, "@")] = '\0';
    char *plain = rust_demangle(bare, DMGL_NO_OPTS) ?: cplus_demangle_v3(bare, DMGL_NO_OPTS);
    snprintf(name, MAX_NAME_BYTES, "%.*s", MAX_NAME_BYTES - 1, plain ?: bare);
    free(plain);
}

static void name_by_place(const char *path, uint64_t address, char name[MAX_NAME_BYTES]) {
    const char *slash = strrchr(path, '/');
    snprintf(name, MAX_NAME_BYTES, "%.255s+0x%" PRIx64, slash ? slash + 1 : path, address);
}

void binary_write_frame(const Binary *binary, const struct Segment *segment, uint64_t address,
                        uint64_t function_start, const char *path, Buffer *out) {
    Frame place = {.address = function_start,
                   .segment_start = segment->address,
                   .segment_end = segment->address + segment->size,
                   .segment_offset = segment->offset};
    char name[MAX_NAME_BYTES];
    name_by_place(path, function_start, name);
    for (const Symbols *table = binary->symbols; table < binary->symbols + SYMBOL_TABLES; table++) {
        const Symbol *symbol = symbols_find(table, address);
        if (!symbol)
            continue;
        place.address = symbol->start;
        if (table == binary->symbols) // Go's names are plain, and may have an @
            snprintf(name, sizeof name, "%s", table->names + symbol->name);
        else
            demangle(table->names + symbol->name, name);
        break;
    }
    frame_write(out, &place, name, path, binary->build_id);
}

void binary_write_unread_frame(uint64_t offset, const char *path, Buffer *out) {
    char name[MAX_NAME_BYTES];
    name_by_place(path, offset, name);
    frame_write(out, &(Frame){.address = offset, .segment_end = UINT32_MAX}, name, path, "");
}
