// The names of all events, for `list` and for suggestions.
#pragma once

#include "collectors/linux/events/catalog.h"

// Visits every event name that some source knows; the PMU of generic ones is "hardware".
void listing_each_name(const Catalog *catalog, NameVisitor *visit, void *data);
