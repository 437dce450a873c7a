// The exposition formats: writers that read the store and change nothing in it.
#pragma once

#include "base/buffer.h"
#include "collectors/core/store/store.h"

typedef struct {
    const char *content_type;
    void (*write_family)(const Family *family, Buffer *out);
    const char *ending;
} Format;

extern const Format format_text;
extern const Format format_openmetrics;
extern const Format format_protobuf;

// Writes the families of these collectors that have a series to serve; not the format's ending.
void format_write(const Format *format, const Store *store, CollectorMask wanted, Buffer *out);

// The shortest plain form that reads back as the same double.
void format_number(Buffer *out, double value);

// The canonical form of a bucket's bound, which is part of its series' name: 0.5, 1.0, 1e+06.
void format_bound(Buffer *out, double bound);
