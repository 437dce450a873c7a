// Reads the Accept and Accept-Encoding headers. Either may be NULL.
#pragma once

#include "exporter/formats/formats.h"

// The offer with the highest q; the text format when none is usable.
const Format *negotiate_format(const char *accept);

// Whether the client likes JSON better than plain text.
bool negotiate_json(const char *accept);

bool negotiate_gzip(const char *accept_encoding);
