// The names of the kernel's functions, from /proc/kallsyms. That list has no sizes, so a function
// reaches to the next symbol of the same module. Code that comes and goes, as BPF programs do, gets
// no name.
#pragma once

#include "collectors/helper/symbols.h"

// -ENOENT if the addresses are hidden from us.
int kernel_symbols_parse(Symbols *symbols, FILE *kallsyms);

// Reads them at the first call, and again when modules have changed. NULL without a name.
const char *kernel_symbols_find(uint64_t address, uint64_t now_ns);
