// Shared through the file $FAILING_MALLOC between a test and a program with failing_malloc.c.
#pragma once

#include <stdatomic.h>

typedef struct {
    atomic_long to_pass; // allocations that succeed first
    atomic_long to_fail; // and those that fail after them
} MallocPlan;
