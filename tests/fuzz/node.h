// The fuzz target for the reader of node's memory; see targets.h.
#pragma once

#include <stdbool.h>
#include <stddef.h>

bool fuzz_node(const char *text, size_t size);
