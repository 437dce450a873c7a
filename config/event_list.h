// Splits what perf takes after -e, such as "cycles,{a,b}:u,cpu/event=1,umask=2/", into events and
// groups. It doesn't look inside an event.
#pragma once

#include "config/values.h"

int event_list_parse(Arena *arena, Word list, EntryList *entries, Error *error);
