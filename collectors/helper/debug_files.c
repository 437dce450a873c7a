#include "collectors/helper/debug_files.h"

#include <lzma.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "collectors/helper/opener.h"

enum { MAX_CHECKSUMMED_BYTES = 256 << 20 };

typedef struct {
    Symbols *symbols;
    const ElfFile *stripped;
    uint32_t pid;
    uint32_t checksum;
    int result;
} Search;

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

static int read_if_it_fits(const Search *search, OpenKind where, const char *path) {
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

static void try_path(Search *search, const char *path) {
    if (search->result == -ENOENT)
        search->result = read_if_it_fits(search, OPEN_IN_ROOT, path);
    if (search->result == -ENOENT)
        search->result = read_if_it_fits(search, OPEN_IN_ROOTFS, path);
}

#define FOR_EACH_DIR(dir, dirs) for (const char *dir = (dirs); *dir; dir += strlen(dir) + 1)

// The section has a file's name, and in its last four bytes that file's checksum.
static void follow_debug_link(Search *search, const char *path, const char *debug_dirs) {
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

int debug_files_read(Symbols *symbols, const ElfFile *file, uint32_t pid, const char *path,
                     const char *debug_dirs) {
    Search search = {symbols, file, pid, .result = -ENOENT};
    const char *id = file->build_id;
    char candidate[PATH_MAX];
    FOR_EACH_DIR (dir, debug_dirs)
        if (id[0] && path_format(candidate, "%s/.build-id/%.2s/%s.debug", dir, id, id + 2) == 0)
            try_path(&search, candidate);
    follow_debug_link(&search, path, debug_dirs);
    return search.result;
}
