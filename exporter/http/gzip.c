#include "http/gzip.h"

#include <libdeflate.h>

#include "base/error.h"

int gzip_in_place(Buffer *body) {
    struct libdeflate_compressor *compressor = libdeflate_alloc_compressor(1);
    Buffer packed = {0};
    if (compressor &&
        buffer_reserve(&packed, libdeflate_gzip_compress_bound(compressor, body->length)))
        packed.length = libdeflate_gzip_compress(compressor, body->data, body->length, packed.data,
                                                 packed.capacity);
    libdeflate_free_compressor(compressor);
    if (packed.length == 0) {
        buffer_free(&packed);
        return -ENOMEM;
    }
    buffer_free(body);
    *body = packed;
    return 0;
}
