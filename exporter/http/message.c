#include "exporter/http/message.h"

#include <isa-l/igzip_lib.h>
#include <stdlib.h>

#include "base/error.h"

Body *body_create(Buffer *bytes) {
    Body *body = bytes->failed ? NULL : calloc(1, sizeof *body);
    if (!body)
        return NULL;
    SWAP(body->bytes, *bytes);
    body->users = 1;
    return body;
}

void body_hold(Body **held, Body *body) {
    Body *before = *held;
    *held = body;
    if (body)
        body->users++;
    if (!before || --before->users > 0)
        return;
    buffer_free(&before->bytes);
    free(before);
}

void http_requeue(HttpRequest *request, HttpQueue *queue) {
    if (request->queue)
        TAILQ_REMOVE(request->queue, request, link);
    request->queue = queue;
    if (queue)
        TAILQ_INSERT_TAIL(queue, request, link);
}

enum { WORST_GROWTH_DIVISOR = 1000, FRAME_BYTES = 1024 };

// ISA-L, because labels full of container ids compress slowly, and here it is several times
// faster than zlib and libdeflate.
int gzip_compress(const Buffer *plain, Buffer *packed) {
    // Not zeroed, which ISA-L doesn't need: it is a quarter of a megabyte for each scrape.
    CLEANUP(buffer_free) Buffer memory = {0};
    if (!buffer_reserve(&memory, sizeof(struct isal_zstream) + ISAL_DEF_LVL1_MEDIUM))
        return -ENOMEM;
    struct isal_zstream *stream = (struct isal_zstream *)memory.data;
    size_t room = plain->length + plain->length / WORST_GROWTH_DIVISOR + FRAME_BYTES;
    if (room > UINT32_MAX || !buffer_reserve(packed, room))
        return -ENOMEM;
    isal_deflate_stateless_init(stream);
    stream->gzip_flag = IGZIP_GZIP;
    stream->end_of_stream = 1;
    stream->level = 1;
    stream->level_buf = (uint8_t *)(stream + 1);
    stream->level_buf_size = ISAL_DEF_LVL1_MEDIUM;
    stream->next_in = (uint8_t *)plain->data;
    stream->avail_in = (uint32_t)plain->length;
    stream->next_out = (uint8_t *)packed->data;
    stream->avail_out = (uint32_t)room;
    if (isal_deflate_stateless(stream) != COMP_OK)
        return -ENOBUFS;
    packed->length = stream->total_out;
    // It may wait long for a slow reader, and most of the room is unused.
    char *fitted = realloc(packed->data, packed->length + 1);
    if (fitted) {
        packed->data = fitted;
        packed->capacity = packed->length + 1;
    }
    return 0;
}
