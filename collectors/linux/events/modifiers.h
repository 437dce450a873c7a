// The letters after an event, as in cycles:uk.
#pragma once

#include "collectors/linux/events/event.h"

// The others also occur in libpfm4's names, as in L2_LINES_IN:S, where they are no modifiers.
#define UNAMBIGUOUS_MODIFIERS "ukhGHDp"
#define MODIFIER_LETTERS UNAMBIGUOUS_MODIFIERS "IPeWSbX"
#define MODIFIER_ADVICE "the modifiers are u, k, h, G, H, I, D, e, p, P, W, S, b and X"

// The length of the text without its trailing :sections of these letters.
size_t modifiers_start(const char *text, const char *letters);

// Sets the flags in each encoding, and extends the event's stem. Colons among them are skipped.
void modifiers_apply(Arena *arena, const char *letters, Event *event);
