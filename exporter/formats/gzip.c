// ISA-L, because labels full of container ids compress slowly, and here it is several times
// faster than zlib and libdeflate.
#include "exporter/formats/gzip.h"

#include <isa-l/igzip_lib.h>
#include <stdlib.h>

#include "base/error.h"

enum { WORST_GROWTH_DIVISOR = 1000, FRAME_BYTES = 1024, STEP_BYTES = 64 << 10 };

// NULL when memory runs out. Not zeroed, which ISA-L doesn't need: it is a quarter of a megabyte
// for each scrape.
static struct isal_zstream *begin(Buffer *memory, void (*init)(struct isal_zstream *stream)) {
    if (!buffer_reserve(memory, sizeof(struct isal_zstream) + ISAL_DEF_LVL1_MEDIUM))
        return NULL;
    struct isal_zstream *stream = (struct isal_zstream *)memory->data;
    init(stream);
    stream->gzip_flag = IGZIP_GZIP;
    stream->level = 1;
    stream->level_buf = (uint8_t *)(stream + 1);
    stream->level_buf_size = ISAL_DEF_LVL1_MEDIUM;
    return stream;
}

// It may wait long for a slow reader, and much of the room is unused.
static void give_back_room(Buffer *packed) {
    char *fitted = realloc(packed->data, packed->length + 1);
    if (fitted) {
        packed->data = fitted;
        packed->capacity = packed->length + 1;
    }
}

int gzip_compress(const Buffer *plain, Buffer *packed) {
    CLEANUP(buffer_free) Buffer memory = {0};
    struct isal_zstream *stream = begin(&memory, isal_deflate_stateless_init);
    size_t room = plain->length + plain->length / WORST_GROWTH_DIVISOR + FRAME_BYTES;
    if (!stream || room > UINT32_MAX || !buffer_reserve(packed, room))
        return -ENOMEM;
    stream->end_of_stream = 1;
    stream->next_in = (uint8_t *)plain->data;
    stream->avail_in = (uint32_t)plain->length;
    stream->next_out = (uint8_t *)packed->data;
    stream->avail_out = (uint32_t)room;
    if (isal_deflate_stateless(stream) != COMP_OK)
        return -ENOBUFS;
    packed->length = stream->total_out;
    give_back_room(packed);
    return 0;
}

int gzip_open(GzipStream *gzip, Buffer *packed) {
    *gzip = (GzipStream){.packed = packed};
    return begin(&gzip->memory, isal_deflate_init) ? 0 : -ENOMEM;
}

int gzip_add(GzipStream *gzip, const Buffer *plain, bool is_last) {
    struct isal_zstream *stream = (struct isal_zstream *)gzip->memory.data;
    Buffer *packed = gzip->packed;
    if (plain->failed || plain->length > UINT32_MAX)
        return -ENOMEM;
    stream->end_of_stream = is_last;
    stream->next_in = (uint8_t *)plain->data;
    stream->avail_in = (uint32_t)plain->length;
    while (is_last ? stream->internal_state.state != ZSTATE_END : stream->avail_in > 0) {
        if (!buffer_reserve(packed, STEP_BYTES))
            return -ENOMEM;
        stream->next_out = (uint8_t *)packed->data + packed->length;
        stream->avail_out = STEP_BYTES;
        if (isal_deflate(stream) != COMP_OK)
            return -ENOBUFS;
        packed->length += STEP_BYTES - stream->avail_out;
    }
    if (is_last)
        give_back_room(packed);
    return 0;
}

void gzip_close(GzipStream *gzip) {
    buffer_free(&gzip->memory);
}
