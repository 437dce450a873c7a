// The process that reads a file for a probe: it finds the probe's sites, and refuses those that
// would harm the program. Each file gets a new one, which holds no capability, can open nothing,
// and sees only the descriptors that come with its questions.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

enum { MAX_SITES = 32, MAX_SEARCH_MIB = 256 };

typedef struct {
    bool is_usdt;
    bool is_return;
    bool is_unsafe;
    char name[8192]; // of the function, or PROVIDER:NAME
} SiteQuery;

// Both are offsets in the file.
typedef struct {
    uint64_t offset;
    uint32_t semaphore; // which the kernel raises in each process while the probe is set, or 0
} Site;

typedef struct {
    Site items[MAX_SITES];
    size_t count;
    char nearest[128]; // what the file has instead, if it lacks the name; or ""
} Sites;

// -ENOENT if the file lacks the name, and -EINVAL if it is unfit. The error is a sentence that
// lacks only the file's path in front.
int sites_find(int fd, const SiteQuery *query, Sites *sites, Error *error);

enum { READER_SECONDS = 10 }; // the exporter waits this long for an answer

typedef enum {
    ASK_SITES,  // of a probe, in an ELF file
    ASK_MAPPED, // whether a /proc/PID/maps lists code of an inode
} QuestionKind;

typedef struct {
    QuestionKind kind;
    SiteQuery query;
    uint32_t inode; // its low bits, since an overlay may put a layer's number in the others
} Question;

typedef struct {
    int result; // of sites_find; for ASK_MAPPED, 1 if so and 0 if not
    Sites sites;
    Error error;
} ReaderAnswer;

// Answers until the exporter closes the socket.
void reader_serve(int socket);
