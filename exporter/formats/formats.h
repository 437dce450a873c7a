// The exposition formats: writers over the one metric model.
#pragma once

#include "base/buffer.h"
#include "collectors/metrics.h"

typedef struct {
    const char *content_type;
    void (*write)(const Snapshot *snapshot, Buffer *out);
} Format;

extern const Format format_text;
extern const Format format_openmetrics;

// The shortest plain form that reads back as the same double.
void format_number(Buffer *out, double value);
