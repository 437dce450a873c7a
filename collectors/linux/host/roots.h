// Opens a file as a process with another root would see it. Whoever owns that root is not trusted:
// no link and no `..` leads out of it, and nothing but a regular file is opened for reading.
//
// It walks the path itself, since openat2 hides its flags from the system-call filter.
#pragma once

#include <stdbool.h>

// Whether this path of a root directory is just "/".
bool root_is_own(const char *rootfs);

// Each returns a descriptor for reading, or a negative errno: -ESPIPE for what is no regular file.
int root_open_file(int root_fd, const char *path);

// Only points at what is there, with O_PATH, so it may be of any kind.
int root_find(int root_fd, const char *path);

// Opens a regular file of our own root, whose links the kernel follows.
int root_open_own_file(const char *path);

// A path that leads the kernel to an open file, even one that has been deleted.
typedef struct {
    char text[32];
} DescriptorPath;

DescriptorPath descriptor_path(int fd);
