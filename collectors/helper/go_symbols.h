// The table of functions that every Go program has for its own tracebacks, even when stripped. It
// reads the layout of Go 1.18 and later.
#pragma once

#include "collectors/helper/symbols.h"

// -ENOENT if it is no such program.
int go_symbols_read(Symbols *symbols, const ElfFile *file);
