#include "collectors/linux/host/roots.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

enum { MAX_DEPTH = 64, MAX_LINKS = 40 };

// `..` goes back along these, since a directory may be moved out of the root while we are in it.
typedef struct {
    int root_fd;
    int fds[MAX_DEPTH];
    size_t depth;
    int links;
    char rest[PATH_MAX];
} PathWalk;

bool root_is_own(const char *rootfs) {
    return rootfs[strspn(rootfs, "/")] == '\0';
}

DescriptorPath descriptor_path(int fd) {
    DescriptorPath path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

// Merely opening a device can set it off, so the file was only pointed at so far.
static int open_if_regular(int path_fd) {
    struct stat status;
    if (fstat(path_fd, &status) < 0)
        return last_error();
    return S_ISREG(status.st_mode) ? file_open(descriptor_path(path_fd).text) : -ESPIPE;
}

static int position(const PathWalk *walk) {
    return walk->depth > 0 ? walk->fds[walk->depth - 1] : walk->root_fd;
}

static void return_to_root(PathWalk *walk) {
    while (walk->depth > 0)
        close(walk->fds[--walk->depth]);
}

static int follow_link(PathWalk *walk, int link_fd) {
    char target[PATH_MAX] = "";
    char joined[PATH_MAX];
    if (++walk->links > MAX_LINKS)
        return -ELOOP;
    if (readlinkat(link_fd, "", target, sizeof target - 1) < 0)
        return last_error();
    TRY(path_format(joined, "%s/%s", target, walk->rest));
    if (target[0] == '/')
        return_to_root(walk);
    return path_format(walk->rest, "%s", joined);
}

static int enter(PathWalk *walk, const char *name) {
    if (!name[0] || text_equal(name, "."))
        return 0;
    if (text_equal(name, "..")) {
        if (walk->depth > 0)
            close(walk->fds[--walk->depth]);
        return 0;
    }
    CLEANUP(close_fd) int fd = openat(position(walk), name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return last_error();
    if (S_ISLNK(status.st_mode))
        return follow_link(walk, fd);
    if (walk->depth == MAX_DEPTH)
        return -ENAMETOOLONG;
    walk->fds[walk->depth++] = take_fd(&fd);
    return 0;
}

int root_find(int root_fd, const char *path) {
    CLEANUP(return_to_root) PathWalk walk = {.root_fd = root_fd};
    TRY(path_format(walk.rest, "%s", path));
    while (walk.rest[0]) {
        char name[PATH_MAX];
        size_t length = strcspn(walk.rest, "/");
        TRY(path_format(name, "%.*s", (int)length, walk.rest));
        const char *after = walk.rest + length + (walk.rest[length] == '/');
        memmove(walk.rest, after, strlen(after) + 1);
        TRY(enter(&walk, name));
    }
    if (walk.depth > 0)
        return walk.fds[--walk.depth];
    int fd = openat(root_fd, ".", O_PATH | O_CLOEXEC);
    return fd < 0 ? last_error() : fd;
}

int root_open_file(int root_fd, const char *path) {
    CLEANUP(close_fd) int fd = root_find(root_fd, path);
    return fd < 0 ? fd : open_if_regular(fd);
}

int root_open_own_file(const char *path) {
    CLEANUP(close_fd) int fd = open(path, O_PATH | O_CLOEXEC);
    return fd < 0 ? last_error() : open_if_regular(fd);
}
