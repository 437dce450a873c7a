// The fuzz targets for the parsers behind stacks; see targets.h.
#pragma once

#include <stdbool.h>
#include <stddef.h>

bool fuzz_binary(const char *text, size_t size);
bool fuzz_machine_code(const char *text, size_t size);
bool fuzz_symbol(const char *text, size_t size);
bool fuzz_perf_map(const char *text, size_t size);
bool fuzz_kallsyms(const char *text, size_t size);
bool fuzz_maps(const char *text, size_t size);
bool fuzz_stack_sample(const char *text, size_t size);
bool fuzz_walk(const char *text, size_t size);
bool fuzz_stack_answer(const char *text, size_t size);
