// The names in the CPU vendors' manuals, through libpfm4. Without that library there are none.
#pragma once

#include "collectors/linux/events/catalog.h"

#define VENDOR_SOURCE "vendor (libpfm4)"

struct perf_event_attr;

// Takes EVENT:UMASK and event.umask, and sets the type, the config words and the modes.
bool vendor_find(const char *name, struct perf_event_attr *attr);

// The visitor runs under a lock, and must not resolve names.
void vendor_each_name(NameVisitor *visit, void *data);
