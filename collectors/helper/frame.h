// Writes and checks frames, as protocol.h has them.
#pragma once

#include "collectors/helper/protocol.h"

// Appends `place` with these texts, which are cut to MAX_NAME_BYTES.
void frame_write(Buffer *out, const Frame *place, const char *name, const char *file,
                 const char *build_id);

// Whether a whole frame starts there, within `size` bytes.
bool frame_is_valid(const Frame *frame, size_t size);

bool frame_is_in_c_library(const Frame *frame);

// Not for file+0xADDRESS, [jit] and the like.
bool frame_has_name(const Frame *frame);
