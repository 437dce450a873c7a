#include "collectors/linux/events/names.h"

#include <ctype.h>

#include "base/text.h"
#include "collectors/linux/events/probe_point.h"

typedef struct {
    Event event;
    const char *families[2]; // scaled and raw
} Claim;

static const char *const sample_suffixes[] = {"", "_total", "_created", NULL};

static bool is_sample_of(const char *name, const char *family) {
    const char *rest = text_after(name, family);
    return rest && text_index(rest, sample_suffixes) >= 0;
}

bool names_clash(const char *a, const char *b) {
    return is_sample_of(a, b) || is_sample_of(b, a);
}

bool names_clash_with_histogram(const char *name, const char *histogram) {
    static const char *const suffixes[] = {"_bucket", "_count", "_sum", NULL};
    const char *rest = text_after(name, histogram);
    return rest && text_index(rest, suffixes) >= 0;
}

bool names_same_event(const Event *a, const Event *b) {
    if (a->encodings.count != b->encodings.count || !probe_point_equal(a->probe, b->probe))
        return false;
    for (size_t i = 0; i < a->encodings.count; i++)
        if (!perf_spec_equal(&a->encodings.items[i].spec, &b->encodings.items[i].spec))
            return false;
    return true;
}

static bool claim_clashes(const Claim *claim, const char *family) {
    return names_clash(claim->families[0], family) || names_clash(claim->families[1], family);
}

static int claim_family(ClaimedNames *names, Claim *claim, const char *family, Error *error) {
    for (const char *const *suffix = sample_suffixes; *suffix; suffix++) {
        const char *sample = arena_printf(&names->arena, "%s%s", family, *suffix);
        if (names->arena.failed)
            return FAIL_NO_MEMORY(error);
        const Claim *other = table_get(&names->claims, sample, strlen(sample));
        if (other)
            return FAIL(error, -EINVAL,
                        "%s: '%s' would be exported as '%s', which clashes with '%s' for '%s' "
                        "from %s; give one of them another 'name'",
                        claim->event.origin, claim->event.text, claim->families[0],
                        other->families[0], other->event.text, other->event.origin);
        if (table_put(&names->claims, sample, strlen(sample), claim) < 0)
            return FAIL_NO_MEMORY(error);
    }
    return 0;
}

// A preset works out its topdown_retiring, and so stands in for the plain topdown-retiring.
static bool stands_in(ClaimedNames *names, const Event *claimed, const Event *event) {
    return event_is_derived(claimed) &&
           strstr(event_stem_of(&names->arena, event->text), claimed->stem);
}

int names_claim(ClaimedNames *names, const Event *event, Error *error) {
    const char *family = event_name(&names->arena, event, "");
    const char *raw_family = event_name(&names->arena, event, "_raw");
    Claim *claim = arena_alloc(&names->arena, sizeof *claim);
    if (!claim || names->arena.failed)
        return FAIL_NO_MEMORY(error);
    *claim = (Claim){.event = *event, .families = {family, raw_family}};
    for (const char *const *reserved = names->reserved; *reserved; reserved++)
        if (claim_clashes(claim, *reserved))
            return FAIL(error, -EINVAL,
                        "%s: '%s' would be exported as '%s', which clashes with the built-in "
                        "'%s'; give it another 'name'",
                        event->origin, event->text, family, *reserved);
    const Claim *other = table_get(&names->claims, family, strlen(family));
    if (other && text_equal(other->families[0], family) &&
        (stands_in(names, &other->event, event) || names_same_event(&other->event, event)))
        return 0;
    TRY(claim_family(names, claim, family, error));
    TRY(claim_family(names, claim, raw_family, error));
    return 1;
}

void names_free(ClaimedNames *names) {
    table_free(&names->claims);
    arena_free(&names->arena);
}

int names_check(Word name, Error *error) {
    const char *c = name.text;
    while (isalnum((unsigned char)*c) || *c == '_')
        c++;
    if (*c || c == name.text)
        return FAIL(error, -EINVAL,
                    "%s: '%s' can't be part of a metric name; use letters, digits and _",
                    name.origin, name.text);
    return 0;
}

int names_rename(Arena *arena, Event *event, Word name, Error *error) {
    TRY(names_check(name, error));
    size_t length = strlen(name.text);
    if (event->unit && text_ends_with(name.text, arena_printf(arena, "_%s", event->unit)))
        length -= MIN(length, strlen(event->unit) + 1);
    event->stem = arena_text(arena, name.text, length);
    return 0;
}
