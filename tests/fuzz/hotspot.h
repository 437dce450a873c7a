// The fuzz target for the reader of HotSpot's memory; see targets.h.
#pragma once

#include <stdbool.h>
#include <stddef.h>

bool fuzz_hotspot(const char *text, size_t size);
