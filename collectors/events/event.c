#include "events/event.h"

#include <ctype.h>

#include "base/text.h"
#include "events/generic.h"

const char *event_stem_of(Arena *arena, const char *text) {
    char *stem = arena_alloc(arena, strlen(text) + 1);
    if (!stem)
        return "";
    size_t length = 0;
    for (; *text; text++) {
        if (isalnum((unsigned char)*text))
            stem[length++] = (char)tolower((unsigned char)*text);
        else if (length > 0 && stem[length - 1] != '_')
            stem[length++] = '_';
    }
    if (length > 0 && stem[length - 1] == '_')
        stem[length - 1] = '\0';
    return stem;
}

const char *event_name(Arena *arena, const Event *event, const char *infix) {
    return arena_printf(arena, "%s%s%s%s", event->stem, infix, event->unit ? "_" : "",
                        event->unit ? event->unit : "");
}

static void offer_name(const char *name, void *nearest) {
    nearest_offer(nearest, name);
}

int event_parse(Arena *arena, Word text, EventList *events, Error *error) {
    size_t length = strcspn(text.text, ":");
    const char *name = arena_text(arena, text.text, length);
    const char *modifiers = text.text + length;
    Event event = {.text = text.text, .origin = text.origin};
    Encoding encoding = {.counts_per_unit = 1};
    if (!generic_find(arena, name, &event, &encoding)) {
        Nearest nearest = {.typed = name};
        generic_each_name(offer_name, &nearest);
        return FAIL(error, -EINVAL, "%s: unknown event '%s'; did you mean '%s'?", text.origin, name,
                    nearest.name);
    }
    if (modifiers[strspn(modifiers, ":uk")])
        return FAIL(error, -EINVAL, "%s: unknown modifier in '%s'; use u or k", text.origin,
                    text.text);
    bool user = strchr(modifiers, 'u');
    bool kernel = strchr(modifiers, 'k');
    if (user || kernel) {
        encoding.spec.attr.exclude_user = !user;
        encoding.spec.attr.exclude_kernel = !kernel;
        encoding.spec.attr.exclude_hv = 1;
    }
    event.stem =
        arena_printf(arena, "%s%s%s", event.stem, user ? "_user" : "", kernel ? "_kernel" : "");
    ARENA_APPEND(arena, event.encodings, encoding);
    ARENA_APPEND(arena, *events, event);
    return arena->failed ? FAIL_NO_MEMORY(error) : 0;
}
