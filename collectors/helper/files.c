#include "collectors/helper/files.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include "base/clock.h"
#include "base/dict.h"
#include "base/error.h"
#include "base/text.h"
#include "collectors/helper/file_bans.h"
#include "collectors/helper/opener.h"

#define RETRY_NS NS_PER_SECOND
#define MIN_IDLE_NS (2 * NS_PER_SECOND)
#define KEEP_UNMAPPED_NS (10 * NS_PER_SECOND)
#define KEEP_INCOMPLETE_NS (60 * NS_PER_SECOND)

enum { CODE_CACHE_BITS = 13, ENTRY_BYTES = 128 };

typedef struct Cached {
    size_t users; // the MappedFiles
    bool is_read; // if not, it only waits for them to let go
    uint64_t serial;
    uint64_t ban_id;
    uint64_t read_ns;
    uint64_t used_ns;
    Binary binary;
} Cached;

static Dict binaries; // of Cached
static const char *debug_dirs;
static uint64_t *problems;

// Each address has one place here, and takes it from whichever was there.
static struct CodeSlot {
    uint64_t serial;
    uint64_t offset;
    Code code;
} code_cache[1 << CODE_CACHE_BITS];

void files_open(const char *dirs, uint64_t counts[FILE_PROBLEMS]) {
    debug_dirs = dirs;
    problems = counts;
}

MappedFile *file_new(uint64_t device, uint64_t inode, const char *path, uint64_t mapped_ns) {
    static const char deleted[] = " (deleted)";
    size_t length = strlen(path) - (text_ends_with(path, deleted) ? strlen(deleted) : 0);
    MappedFile *file = calloc(1, sizeof *file + sizeof(FileName) + length + 1);
    if (!file)
        return NULL;
    *file = (MappedFile){.users = 1,
                         .mapped_ns = mapped_ns,
                         .name_size = sizeof(FileName) + length,
                         .name = (FileName *)(file + 1)};
    *file->name = (FileName){.device = device, .inode = inode};
    snprintf(file->name->path, length + 1, "%s", path);
    return file;
}

static void let_go(MappedFile *file) {
    if (file->cached && --file->cached->users == 0 && !file->cached->is_read)
        dict_remove(&binaries, file->cached);
    file->cached = NULL;
}

void file_release(MappedFile *file) {
    if (!file || --file->users > 0)
        return;
    let_go(file);
    free(file);
}

static void drop(Cached *cached) {
    binary_free(&cached->binary);
    cached->is_read = false;
    if (cached->users == 0)
        dict_remove(&binaries, cached);
}

bool files_evict(void) {
    Cached *idlest = NULL;
    for (Cached *cached = dict_oldest(&binaries); cached; cached = dict_next(cached))
        if (cached->is_read && (!idlest || cached->used_ns < idlest->used_ns))
            idlest = cached;
    if (!idlest || idlest->used_ns + MIN_IDLE_NS > monotonic_ns())
        return false;
    drop(idlest);
    return true;
}

void files_sweep(uint64_t now_ns) {
    for (Cached *cached = dict_oldest(&binaries), *next; cached; cached = next) {
        next = dict_next(cached);
        if (!cached->is_read)
            continue;
        if ((cached->users == 0 && cached->used_ns + KEEP_UNMAPPED_NS < now_ns) ||
            (cached->binary.is_too_large && cached->read_ns + KEEP_INCOMPLETE_NS < now_ns))
            drop(cached);
    }
}

static uint64_t ns_of(struct statx_timestamp time) {
    return (uint64_t)time.tv_sec * NS_PER_SECOND + time.tv_nsec;
}

// An inode's number is used again as soon as it is free, and a file can be written over.
static bool is_unchanged(const struct statx *status, const MappedFile *file) {
    uint64_t mapped_ns = clock_ns(CLOCK_REALTIME) - (kernel_monotonic_ns() - file->mapped_ns);
    return ns_of(status->stx_ctime) <= mapped_ns ||
           (status->stx_mask & STATX_BTIME && ns_of(status->stx_btime) <= mapped_ns &&
            ns_of(status->stx_mtime) <= mapped_ns);
}

// On overlayfs and Btrfs, stat makes up a device, and overlayfs may add high bits to the inode.
static bool is_same_inode(int fd, const struct statx *status, const FileName *name) {
    if (makedev(status->stx_dev_major, status->stx_dev_minor) == name->device)
        return status->stx_ino == name->inode;
    struct statfs system;
    return (uint32_t)status->stx_ino == (uint32_t)name->inode && fstatfs(fd, &system) == 0 &&
           (system.f_type == OVERLAYFS_SUPER_MAGIC || system.f_type == BTRFS_SUPER_MAGIC);
}

static int open_checked(const MappedFile *file, OpenKind kind, uint32_t pid, const char *path,
                        struct statx *status) {
    CLEANUP(close_fd) int fd = opener_open(kind, pid, path);
    TRY(fd);
    if (statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME, status) < 0)
        return last_error();
    bool is_same = is_same_inode(fd, status, file->name) && is_unchanged(status, file);
    return is_same ? take_fd(&fd) : -ESTALE;
}

// Also gives the process through which it was found.
static int open_mapped(const Mapping *mapping, const Relatives *relatives, struct statx *status,
                       uint32_t *pid) {
    const MappedFile *file = mapping->file;
    char range[40];
    snprintf(range, sizeof range, "%" PRIx64 "-%" PRIx64, mapping->start, mapping->end);
    *pid = relatives->pids[0];
    int fd = open_checked(file, OPEN_IN_ROOT, *pid, file->name->path, status);
    if (fd < 0)
        fd = open_checked(file, OPEN_PROGRAM, *pid, "", status);
    if (fd < 0)
        fd = open_checked(file, OPEN_MAPPING, *pid, range, status);
    // Last through our own root, from which /proc gives the paths of a process under chroot.
    for (size_t i = 1; fd < 0 && i <= relatives->count; i++) {
        *pid = i < relatives->count ? relatives->pids[i] : 0;
        fd = open_checked(file, OPEN_IN_ROOT, *pid, file->name->path, status);
    }
    return fd;
}

static uint64_t ban_id_of(const MappedFile *file) {
    return file->name->device << 40 ^ file->name->inode;
}

static int attach(MappedFile *file, const char *key, ElfFile *elf, uint32_t pid, uint64_t now_ns) {
    static uint64_t serials;
    Cached *cached = dict_get(&binaries, key, strlen(key));
    if (!cached && !(cached = dict_put(&binaries, key, strlen(key), sizeof *cached)))
        return -ENOMEM;
    if (!cached->is_read) {
        cached->serial = ++serials;
        cached->ban_id = ban_id_of(file);
        cached->read_ns = now_ns;
        binary_read(&cached->binary, elf, pid, file->name->path, debug_dirs);
        if (cached->binary.is_damaged)
            problems[FILE_DAMAGED]++;
        if (cached->binary.is_too_large)
            problems[FILE_TOO_LARGE]++;
        cached->is_read = true;
    }
    cached->used_ns = now_ns;
    cached->users++;
    file->cached = cached;
    return 0;
}

static int read_from_disk(const Mapping *mapping, const Relatives *relatives, uint64_t now_ns) {
    MappedFile *file = mapping->file;
    struct statx status = {0};
    uint32_t pid = 0;
    CLEANUP(close_fd) int fd = open_mapped(mapping, relatives, &status, &pid);
    CLEANUP(elf_file_close) ElfFile elf = {0};
    CLEANUP(buffer_free) Buffer key = {0};
    TRY(fd);
    TRY(elf_file_open(&elf, fd, NULL, status.stx_size));
    if (!elf.is_64_bit)
        return -ENOTSUP;
    // A stripped copy has the same build id, but another size.
    buffer_printf(&key, "%s %llu %s", elf.build_id, status.stx_size, file->name->path);
    if (!elf.build_id[0])
        buffer_printf(&key, " %" PRIu64 " %llu %" PRIu64, file->name->device, status.stx_ino,
                      ns_of(status.stx_ctime));
    return key.failed ? -ENOMEM : attach(file, buffer_string(&key), &elf, pid, now_ns);
}

// All 64-bit processes have the same one as we do. It is copied, since libelf may write to it.
static char *own_vdso(size_t *size) {
    static uint64_t copy[8192];
    const Elf64_Ehdr *header = (const void *)getauxval(AT_SYSINFO_EHDR); // NOLINT(performance-*)
    *size = header ? header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr) : 0;
    if (*size > sizeof copy)
        *size = 0;
    if (*size > 0 && !copy[0])
        memcpy(copy, header, *size);
    return (char *)copy;
}

static bool is_vdso(const MappedFile *file) {
    return text_equal(file->name->path, "[vdso]");
}

static int read_vdso(const Mapping *mapping, uint64_t now_ns) {
    size_t size = 0;
    char *bytes = own_vdso(&size);
    CLEANUP(elf_file_close) ElfFile elf = {0};
    if (mapping->start <= UINT32_MAX)
        return -ENOTSUP;
    TRY(elf_file_open(&elf, -1, bytes, size));
    return attach(mapping->file, "[vdso]", &elf, 0, now_ns);
}

bool file_is_settled(const MappedFile *file, uint64_t now_ns) {
    if (file->cached)
        return file->cached->is_read;
    return now_ns < file->retry_ns || !file->name->path[0];
}

void file_read_binary(const Mapping *mapping, const Relatives *relatives, uint64_t now_ns) {
    MappedFile *file = mapping->file;
    let_go(file);
    int result = -EBADMSG;
    if (file_bans_begin_read(ban_id_of(file)))
        result =
            is_vdso(file) ? read_vdso(mapping, now_ns) : read_from_disk(mapping, relatives, now_ns);
    file_bans_end_read();
    if (result == 0)
        return;
    FileProblem problem = FILE_UNREACHABLE;
    if (result == -ENOMEM)
        problem = FILE_TOO_LARGE;
    else if (result == -EBADMSG || result == -ENOTSUP)
        problem = FILE_DAMAGED;
    if (file->retry_ns == 0)
        problems[problem]++;
    file->retry_ns = now_ns + (problem == FILE_DAMAGED ? KEEP_INCOMPLETE_NS : RETRY_NS);
}

// A handler returns to `mov x8, #__NR_rt_sigreturn; svc #0`; the offset is that of a return
// address, less 1.
static bool is_sigreturn(uint64_t offset) {
    static const uint32_t instructions[] = {0xd2801168, 0xd4000001};
    size_t size = 0;
    const char *bytes = own_vdso(&size);
    return offset + 1 + sizeof instructions <= size &&
           memcmp(bytes + offset + 1, instructions, sizeof instructions) == 0;
}

static bool describe(const MappedFile *file, uint64_t offset, Code *code) {
    const Binary *binary = &file->cached->binary;
    const struct Segment *segment = binary_segment(binary, offset);
    if (!segment)
        return false;
    uint64_t address = offset - segment->offset + segment->address;
    Rules *rules = cfi_rules_at(&binary->cfi, address);
    Buffer frame = {0};
    binary_write_frame(binary, segment, address, rules ? rules->function_start : address,
                       file->name->path, &frame);
    if (frame.failed) {
        free(rules);
        return false;
    }
    *code = (Code){
        .rules = rules,
        .frame = (const Frame *)(realloc(frame.data, frame.length) ?: frame.data),
        .is_entry = !rules && binary->entry && address - binary->entry < ENTRY_BYTES,
        .is_unsound = !binary->cfi.table && (binary->is_damaged || binary->is_too_large),
        .is_in_vdso = is_vdso(file),
        .has_cfi_nearby = binary->cfi.table && binary->symbols[0].count == 0,
        .is_sigreturn = is_vdso(file) && is_sigreturn(offset),
    };
    return true;
}

const Code *file_code_at(const Mapping *mapping, uint64_t address, uint64_t now_ns) {
    Cached *cached = mapping->file->cached;
    if (!cached || !cached->is_read)
        return NULL;
    cached->used_ns = now_ns;
    uint64_t offset = address - mapping->start + mapping->offset;
    uint64_t hash = (offset + (cached->serial << 32)) * UINT64_C(0x9e3779b97f4a7c15);
    struct CodeSlot *slot = &code_cache[hash >> (64 - CODE_CACHE_BITS)];
    if (slot->serial == cached->serial && slot->offset == offset)
        return &slot->code;

    free((void *)slot->code.rules);
    free((void *)slot->code.frame);
    *slot = (struct CodeSlot){0};
    bool is_described =
        file_bans_begin_read(cached->ban_id) && describe(mapping->file, offset, &slot->code);
    file_bans_end_read();
    if (!is_described)
        return NULL;
    slot->serial = cached->serial;
    slot->offset = offset;
    return &slot->code;
}
