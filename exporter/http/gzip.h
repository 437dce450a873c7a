// Compresses response bodies.
#pragma once

#include "base/buffer.h"

// Replaces the content with its gzip form; on failure it stays as it was.
int gzip_in_place(Buffer *body);
