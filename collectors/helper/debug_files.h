// Finds the symbols that were stripped from a file into a debug file, where gdb would look for it.
// A debug file is used only if its build id, or else its checksum, is the right one.
#pragma once

#include "collectors/helper/symbols.h"

// `path` is the file's in the root of process `pid`, and `debug_dirs` as in UnwinderSettings.
// -ENOENT without one.
int debug_files_read(Symbols *symbols, const ElfFile *file, uint32_t pid, const char *path,
                     const char *debug_dirs);
