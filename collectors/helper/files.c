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
#include "collectors/helper/budget.h"
#include "collectors/helper/file_bans.h"
#include "collectors/helper/opener.h"

#define RETRY_NS NS_PER_SECOND
#define KEEP_UNMAPPED_NS (10 * NS_PER_SECOND)
#define IDLE_NS (60 * NS_PER_SECOND)
#define KEEP_FAILURE_NS (60 * NS_PER_SECOND)

// The overhead is what malloc and a Dict add.
enum { MAX_OPEN_FILES = 64, CODES_AT_ONCE = 256, OVERHEAD_BYTES = 96 };

// One build of a file.
typedef struct Cached {
    uint64_t sampled_ns; // to within a sweep
    size_t users;        // the MappedFiles
    Binary *binary;      // NULL once it is dropped
    uint64_t read_ns;
    uint64_t mapped_ns; // when it was last seen to have users
    ProblemSet counted;
    bool is_swept;
} Cached;

typedef struct {
    Cached *cached;
    uint64_t place; // twice the offset, and 1 if it is interrupted
} CodeKey;

typedef struct {
    Code code;
    size_t size;
    uint64_t bytes[]; // its frame, then its rules
} KnownCode;

static Dict builds; // of Cached
static Dict codes;  // of KnownCode, in the order of their last use
static uint64_t swept_ns;
static size_t code_bytes;
static size_t code_limit;

static const Cached *in_hand; // so it can't be evicted
static size_t open_count;
static const char *debug_dirs;
static uint64_t *problems;

void files_open(const char *dirs, uint64_t counts[FILE_PROBLEMS], size_t max_code_bytes) {
    debug_dirs = dirs;
    problems = counts;
    code_limit = max_code_bytes;
}

// The kernel names some kinds of plain memory as if they were files.
static bool is_plain_memory(uint64_t inode, const char *path) {
    if (inode == 0)
        return !text_equal(path, "[vdso]") && !text_after(path, "[uprobes");
    return text_after(path, "/anon_hugepage") || text_after(path, "/dev/zero") ||
           text_after(path, "/SYSV") || text_after(path, "[anon_shmem:");
}

MappedFile *file_new(uint64_t device, uint64_t inode, const char *path, uint64_t mapped_ns) {
    static const char deleted[] = " (deleted)";
    bool is_memory = is_plain_memory(inode, path);
    if (is_memory)
        path = "";
    size_t length = strlen(path) - (text_ends_with(path, deleted) ? strlen(deleted) : 0);
    MappedFile *file = calloc(1, sizeof *file + sizeof(FileName) + length + 1);
    if (!file)
        return NULL;
    *file = (MappedFile){.users = 1,
                         .mapped_ns = mapped_ns,
                         .error = is_memory ? -ENOEXEC : 0,
                         .retry_ns = is_memory ? UINT64_MAX : 0,
                         .name_size = sizeof(FileName) + length,
                         .name = (FileName *)(file + 1)};
    *file->name = (FileName){.device = device, .inode = inode};
    snprintf(file->name->path, length + 1, "%s", path);
    return file;
}

static void let_go(MappedFile *file) {
    if (file->cached)
        file->cached->users--;
    file->cached = NULL;
}

void file_release(MappedFile *file) {
    if (!file || --file->users > 0)
        return;
    let_go(file);
    free(file);
}

static void drop_binary(Cached *cached) {
    if (cached->binary)
        binary_free(cached->binary);
    free(cached->binary);
    cached->binary = NULL;
}

static void drop_code(KnownCode *known) {
    code_bytes -= known->size;
    dict_remove(&codes, known);
}

// Of those in use the largest goes, so that a huge program displaces only its like.
static bool goes_before(const Cached *a, const Cached *b) {
    if (MIN(a->sampled_ns, b->sampled_ns) + IDLE_NS < swept_ns)
        return a->sampled_ns < b->sampled_ns;
    return binary_bytes(a->binary) > binary_bytes(b->binary);
}

bool files_evict(void) {
    Cached *first = NULL;
    for (Cached *cached = dict_oldest(&builds); cached; cached = dict_next(cached))
        if (cached->binary && cached != in_hand && (!first || goes_before(cached, first)))
            first = cached;
    if (first) {
        drop_binary(first);
        return true;
    }
    bool has_any = dict_count(&codes) > 0;
    for (int i = 0; i < CODES_AT_ONCE && dict_count(&codes) > 0; i++)
        drop_code(dict_oldest(&codes));
    return has_any;
}

void files_sweep(uint64_t now_ns) {
    bool has_swept = false;
    swept_ns = now_ns;
    for (Cached *cached = dict_oldest(&builds); cached; cached = dict_next(cached)) {
        // One that had no room may fit now.
        bool lacks_part =
            cached->binary && cached->binary->problems & PROBLEM(STACK_FILE_TOO_LARGE);
        if (cached->users > 0)
            cached->mapped_ns = now_ns;
        cached->is_swept = cached->mapped_ns + KEEP_UNMAPPED_NS < now_ns ||
                           (lacks_part && cached->read_ns + KEEP_FAILURE_NS < now_ns);
        has_swept |= cached->is_swept;
    }
    if (!has_swept)
        return;
    for (KnownCode *known = dict_oldest(&codes), *next; known; known = next) {
        next = dict_next(known);
        if (((const CodeKey *)dict_key(known))->cached->is_swept)
            drop_code(known);
    }
    for (Cached *cached = dict_oldest(&builds), *next; cached; cached = next) {
        next = dict_next(cached);
        if (cached->is_swept)
            drop_binary(cached);
        if (cached->is_swept && cached->users == 0)
            dict_remove(&builds, cached);
    }
}

void files_close_all(void) {
    for (Cached *cached = dict_oldest(&builds); open_count > 0 && cached;
         cached = dict_next(cached))
        if (cached->binary)
            binary_close_files(cached->binary);
    open_count = 0;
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

// Also gives the process through which it was found. -ENOEXEC if it is no ELF file.
static int open_mapped(const Mapping *mapping, const Relatives *relatives, struct statx *status,
                       uint32_t *pid) {
    const MappedFile *file = mapping->file;
    const char *path = file->name->path;
    char range[40];
    snprintf(range, sizeof range, "%" PRIx64 "-%" PRIx64, mapping->start, mapping->end);
    // Such memory may hold a program, but far more often a JIT compiler's code.
    bool is_other_code = text_after(path, "/memfd:") || text_after(path, "/dev/shm/");
    // Last through our own root, from which /proc gives the paths of a process under chroot.
    for (size_t i = 0; i <= relatives->count; i++) {
        *pid = i < relatives->count ? relatives->pids[i] : 0;
        if (i > 0 && *pid == relatives->pids[i - 1])
            continue;
        int fd = open_checked(file, OPEN_IN_ROOT, *pid, path, status);
        is_other_code |= fd == -ENOEXEC;
        if (fd < 0 && i < OWN_RELATIVES)
            fd = open_checked(file, OPEN_PROGRAM, *pid, "", status);
        if (fd < 0 && i < OWN_RELATIVES)
            fd = open_checked(file, OPEN_MAPPING, *pid, range, status);
        if (fd >= 0)
            return fd;
    }
    return is_other_code ? -ENOEXEC : -ESTALE;
}

static uint64_t ban_id_of(const MappedFile *file) {
    return file->name->device << 40 ^ file->name->inode;
}

static void count_problems(Cached *cached, ProblemSet found) {
    found &= (ProblemSet)~cached->counted;
    cached->counted |= found;
    if (found & PROBLEM(STACK_FILE_DAMAGED))
        problems[FILE_DAMAGED]++;
    if (found & PROBLEM(STACK_FILE_TOO_LARGE))
        problems[FILE_TOO_LARGE]++;
}

// Takes over the file's descriptor.
static int attach(MappedFile *file, const char *key, ElfFile *elf, uint32_t pid, uint64_t now_ns) {
    CLEANUP(close_fd) int fd = elf->fd;
    Cached *cached = dict_get(&builds, key, strlen(key));
    if (!cached && !(cached = dict_put(&builds, key, strlen(key), sizeof *cached)))
        return -ENOMEM;
    let_go(file);
    in_hand = file->cached = cached;
    cached->users++;
    cached->mapped_ns = cached->sampled_ns = now_ns;
    if (cached->binary && binary_reopen_files(cached->binary, take_fd(&fd), pid) == 0)
        return 0;
    if (cached->binary) // without its debug file
        fd = take_fd(&cached->binary->file.fd);
    drop_binary(cached);
    if (!(cached->binary = malloc(sizeof(Binary))))
        return -ENOMEM;
    take_fd(&fd);
    cached->read_ns = now_ns;
    binary_open(cached->binary, elf, pid, file->name->path, debug_dirs);
    if (cached->binary->problems & PROBLEM(STACK_FILE_TOO_LARGE) && budget_recover()) {
        drop_binary(cached);
        return -EAGAIN;
    }
    count_problems(cached, cached->binary->problems);
    return 0;
}

static int open_from_disk(const Mapping *mapping, const Relatives *relatives, uint64_t now_ns) {
    MappedFile *file = mapping->file;
    struct statx status = {0};
    uint32_t pid = 0;
    if (open_count >= MAX_OPEN_FILES)
        files_close_all();
    open_count++;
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
    if (key.failed)
        return -ENOMEM;
    take_fd(&fd);
    return attach(file, buffer_string(&key), &elf, pid, now_ns);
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

static int open_vdso(const Mapping *mapping, uint64_t now_ns) {
    size_t size = 0;
    char *bytes = own_vdso(&size);
    CLEANUP(elf_file_close) ElfFile elf = {0};
    if (mapping->start <= UINT32_MAX)
        return -ENOTSUP;
    TRY(elf_file_open(&elf, -1, bytes, size));
    return attach(mapping->file, "[vdso]", &elf, 0, now_ns);
}

static CodeKey key_of(const Mapping *mapping, uint64_t pc, bool is_interrupted) {
    return (CodeKey){.cached = mapping->file->cached,
                     .place = (pc - mapping->start + mapping->offset) << 1 | is_interrupted};
}

const Code *file_known_code(const Mapping *mapping, uint64_t pc, bool is_interrupted) {
    CodeKey key = key_of(mapping, pc, is_interrupted);
    KnownCode *known = key.cached ? dict_get(&codes, &key, sizeof key) : NULL;
    if (!known)
        return NULL;
    dict_touch(&codes, known);
    key.cached->sampled_ns = swept_ns;
    return &known->code;
}

static int remember(CodeKey key, const CodeDraft *draft) {
    const Code *code = &draft->code;
    size_t size =
        sizeof(KnownCode) + code->frame->size + (code->rules ? rules_size(code->rules) : 0);
    while (code_bytes > code_limit)
        drop_code(dict_oldest(&codes));
    KnownCode *known = dict_put(&codes, &key, sizeof key, size);
    if (!known)
        return -ENOMEM;
    *known = (KnownCode){.code = *code, .size = size + OVERHEAD_BYTES};
    code_bytes += known->size;
    known->code.frame = memcpy(known->bytes, code->frame, code->frame->size);
    if (code->rules)
        known->code.rules =
            memcpy((char *)known->bytes + code->frame->size, code->rules, rules_size(code->rules));
    return 0;
}

static int describe(const Mapping *mapping, uint64_t pc, bool is_interrupted) {
    Cached *cached = mapping->file->cached;
    if (!cached || !cached->binary)
        return -EBADF;
    in_hand = cached;
    CodeKey key = key_of(mapping, pc, is_interrupted);
    if (dict_get(&codes, &key, sizeof key)) // through another process
        return 0;
    CodeDraft draft;
    draft.frame = (Buffer){0};
    int result = binary_describe(cached->binary, mapping->file->name->path, key.place >> 1,
                                 is_interrupted, &draft);
    if (result == 0) {
        count_problems(cached, draft.code.problems);
        result = remember(key, &draft);
    }
    buffer_free(&draft.frame);
    return result;
}

static int open_and_describe(const Mapping *mapping, uint64_t pc, bool is_interrupted,
                             const Relatives *relatives, uint64_t now_ns) {
    int result = describe(mapping, pc, is_interrupted);
    if (result != -EBADF)
        return result;
    // What is out of one process's reach may be within another's.
    MappedFile *file = mapping->file;
    bool may_differ =
        file->error == -EBUSY || (file->error == -ESTALE && file->failed_pid != relatives->pids[0]);
    if (now_ns < file->retry_ns && !may_differ)
        return file->error;
    TRY(text_equal(file->name->path, "[vdso]") ? open_vdso(mapping, now_ns)
                                               : open_from_disk(mapping, relatives, now_ns));
    return describe(mapping, pc, is_interrupted);
}

static void note_failure(MappedFile *file, int error, uint32_t pid, uint64_t now_ns) {
    bool is_lasting = error == -EBADMSG || error == -ENOTSUP || error == -ENOEXEC;
    if (file->retry_ns == 0 && error != -ENOEXEC && error != -EBUSY) {
        FileProblem problem = error == -ENOMEM ? FILE_TOO_LARGE : FILE_UNREACHABLE;
        problems[is_lasting ? FILE_DAMAGED : problem]++;
    }
    if (now_ns >= file->retry_ns || error != file->error)
        file->retry_ns = now_ns + (is_lasting ? KEEP_FAILURE_NS : RETRY_NS);
    file->error = error;
    file->failed_pid = pid;
}

const Code *file_read_code(const Mapping *mapping, uint64_t pc, bool is_interrupted,
                           const Relatives *relatives, uint64_t now_ns) {
    MappedFile *file = mapping->file;
    int result = file_bans_begin_read(ban_id_of(file));
    if (result == 0) {
        result = open_and_describe(mapping, pc, is_interrupted, relatives, now_ns);
        if (result == -EAGAIN || (result == -ENOMEM && budget_recover()))
            result = open_and_describe(mapping, pc, is_interrupted, relatives, now_ns);
        file_bans_end_read();
    }
    in_hand = NULL;
    if (result == 0)
        return file_known_code(mapping, pc, is_interrupted);
    note_failure(file, result == -EAGAIN ? -ENOMEM : result, relatives->pids[0], now_ns);
    return NULL;
}
