#include "collectors/linux/events/modifiers.h"

size_t modifiers_start(const char *text, const char *letters) {
    size_t start = strlen(text);
    for (size_t i = start; i > 0 && (text[i - 1] == ':' || strchr(letters, text[i - 1])); i--)
        if (text[i - 1] == ':')
            start = i - 1;
    return start;
}

// Naming one of a set of modes excludes the others. S, b and X only steer perf itself.
static void set_flags(const char *letters, PerfSpec *spec) {
    struct perf_event_attr *attr = &spec->attr;
    if (strpbrk(letters, "ukh")) {
        attr->exclude_user = !strchr(letters, 'u');
        attr->exclude_kernel = !strchr(letters, 'k');
        attr->exclude_hv = !strchr(letters, 'h');
    }
    if (strpbrk(letters, "GH")) {
        attr->exclude_guest = !strchr(letters, 'G');
        attr->exclude_host = !strchr(letters, 'H');
    }
    attr->pinned = strchr(letters, 'D') != NULL;
    attr->exclusive = strchr(letters, 'e') != NULL;
    attr->exclude_idle = strchr(letters, 'I') != NULL;
    spec->is_most_precise = strchr(letters, 'P') != NULL;
    unsigned precision = 0;
    for (; *letters; letters++)
        if (*letters == 'p')
            precision++;
    attr->precise_ip = MIN(precision, 3) & 3;
}

void modifiers_apply(Arena *arena, const char *letters, Event *event) {
    // In the order of the letters.
    static const char *const suffixes[sizeof MODIFIER_LETTERS - 1] = {
        "_user", "_kernel", "_hypervisor", "_guest", "_host", "", "", "_non_idle"};
    event->modifiers = "";
    for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++) {
        if (!strchr(letters, MODIFIER_LETTERS[i]))
            continue;
        event->stem = arena_printf(arena, "%s%s", event->stem, suffixes[i] ?: "");
        event->modifiers = arena_printf(arena, "%s%c", event->modifiers, MODIFIER_LETTERS[i]);
    }
    FOR_EACH (encoding, event->encodings)
        set_flags(letters, &encoding->spec);
}
