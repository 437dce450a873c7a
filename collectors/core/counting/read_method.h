// Chooses between read() and rdpmc for the cpu collector.
#pragma once

#include "collectors/core/counting/readers.h"

typedef enum { READ_AUTO, READ_SYSCALL, READ_RDPMC } ReadMethod;

// The readers to use, or NULL for read(). `reason` says what was chosen and why.
Readers *read_method_choose(Target *target, ReadMethod wanted, Error *reason);
