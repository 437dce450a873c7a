// The process that reads a file for a probe. Each file gets a new one, which holds no capability,
// can open nothing, and sees only the descriptors that come with its questions.
#pragma once

#include "collectors/helper/sites.h"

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
