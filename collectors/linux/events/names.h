// Keeps the metric families of one collector's events apart, in every exposition format.
#pragma once

#include "base/table.h"
#include "collectors/linux/events/event.h"

typedef struct {
    const char *const *reserved;
    Arena arena;
    Table claims; // by each name that a sample of a claimed family may have
} ClaimedNames;

// 1 for a new event, 0 for one that is there already, an error for another one of the same name.
int names_claim(ClaimedNames *names, const Event *event, Error *error);
void names_free(ClaimedNames *names);

// Gives the event the name that the user chose.
int names_rename(Arena *arena, Event *event, Word name, Error *error);

// Whether two families would share a name, or one's samples would be taken for the other's.
bool names_clash(const char *a, const char *b);
int names_check(Word name, Error *error);
bool names_same_event(const Event *a, const Event *b);
bool names_clash_with_histogram(const char *name, const char *histogram);
