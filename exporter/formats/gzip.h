// Compresses a whole text, or one that is too large to hold, piece by piece.
#pragma once

#include "base/buffer.h"

// Fills an empty buffer, which the caller frees either way.
int gzip_compress(const Buffer *plain, Buffer *packed);

typedef struct {
    Buffer memory;
    Buffer *packed;
} GzipStream;

// Call gzip_close either way.
int gzip_open(GzipStream *gzip, Buffer *packed);
int gzip_add(GzipStream *gzip, const Buffer *plain, bool is_last);
void gzip_close(GzipStream *gzip);
