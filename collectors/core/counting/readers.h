// Reads per-CPU counters from a thread on each CPU, the only place where rdpmc is valid for them,
// and chooses between that and read().
#pragma once

#include "collectors/core/counting/target.h"

typedef struct Readers Readers;

typedef enum { READ_AUTO, READ_SYSCALL, READ_RDPMC } ReadMethod;

// The readers to use, or NULL for read(). `reason` says what was chosen and why. The target must
// keep its groups until they are stopped.
Readers *read_method_choose(Target *target, ReadMethod wanted, Error *reason);
void readers_stop(Readers **readers);

// Like target_read. A CPU whose thread is missing or doesn't answer in time is read from here.
int readers_read(Readers *readers);

// Whether any group was last read that way. Takes NULL.
bool readers_use_rdpmc(const Readers *readers);
