// For builds without libpfm4.
#include "collectors/linux/events/vendor.h"

bool vendor_find(UNUSED const char *name, UNUSED struct perf_event_attr *attr) {
    return false;
}

void vendor_each_name(UNUSED NameVisitor *visit, UNUSED void *data) {
}
