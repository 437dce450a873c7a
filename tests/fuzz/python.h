// The fuzz target for the reader of CPython's memory; see targets.h.
#pragma once

#include <stdbool.h>
#include <stddef.h>

bool fuzz_python(const char *text, size_t size);
