#include "collectors/linux/events/probe_point.h"

#include "base/text.h"

#define KERNEL_NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.:"

typedef struct {
    const char *prefix;
    const char *operands;
    bool has_path;
    bool has_provider;
    bool is_return;
} Form;

static const Form forms[] = {
    {.prefix = "uprobe:", .operands = "/path:function", .has_path = true},
    {.prefix = "uretprobe:", .operands = "/path:function", .has_path = true, .is_return = true},
    {.prefix = "usdt:", .operands = "/path:provider:name", .has_path = true, .has_provider = true},
    {.prefix = "kprobe:", .operands = "function"},
    {.prefix = "kretprobe:", .operands = "function", .is_return = true},
};

static const Form *form_of(const char *text) {
    for (const Form *form = forms; form < forms + ARRAY_SIZE(forms); form++)
        if (strncasecmp(text, form->prefix, strlen(form->prefix)) == 0)
            return form;
    return NULL;
}

bool probe_point_is_meant(const char *text) {
    return text && form_of(text);
}

bool probe_point_names_a_file(const char *text) {
    return probe_point_is_meant(text) && form_of(text)->has_path;
}

static const char *take_part(Arena *arena, const char **rest) {
    size_t length = strcspn(*rest, ":");
    const char *part = arena_text(arena, *rest, length);
    *rest += length + ((*rest)[length] == ':');
    return part;
}

static bool take_apart(Arena *arena, const Form *form, ProbePoint *point) {
    const char *rest = point->text + strlen(form->prefix);
    point->is_return = form->is_return;
    if (form->has_path)
        point->path = take_part(arena, &rest);
    if (form->has_provider)
        point->provider = take_part(arena, &rest);
    point->name = rest;
    if (!rest[0] || text_equal(point->provider, ""))
        return false;
    return form->has_path ? point->path[0] == '/' : !rest[strspn(rest, KERNEL_NAME_CHARACTERS)];
}

static void encode(Arena *arena, const Catalog *catalog, Event *event) {
    const char *name = event->probe->path ? "uprobe" : "kprobe";
    FOR_EACH (pmu, catalog->pmus) {
        if (!text_equal(pmu->name, name) || pmu->flaw)
            continue;
        Encoding encoding = {.spec.attr.type = pmu->type, .pmu = pmu};
        encoding.spec.attr.config = event->probe->is_return ? CONFIG_RETURN : 0;
        event_add_encoding(arena, catalog, event, encoding);
        return;
    }
    event_set_problem(
        arena, event, -ENOENT,
        arena_printf(arena, "this kernel has no %ss; use one built with %s", name,
                     event->probe->path ? "CONFIG_UPROBE_EVENTS" : "CONFIG_KPROBE_EVENTS"));
}

int probe_point_parse(Arena *arena, const Catalog *catalog, Event *event, Error *error) {
    const Form *form = form_of(event->text);
    ProbePoint *point = arena_alloc(arena, sizeof *point);
    if (!point)
        return FAIL_NO_MEMORY(error);
    point->text = event->text;
    event->stem = event_stem_of(arena, event->text);
    event->help = arena_printf(arena, "Hits of the probe %s.", event->text);
    if (take_apart(arena, form, point)) {
        event->probe = point;
        event->skips_interrupts = !point->path;
        encode(arena, catalog, event);
        return 0;
    }
    return FAIL(error, -EINVAL, "%s: bad probe '%s'; write %s%s", event->origin, event->text,
                form->prefix, form->operands);
}

int probe_point_configure(Event *event, const EventEntry *entry, Error *error) {
    ProbePoint *point = event->probe;
    bool is_in_file = point && point->path;
    if (entry->process.text && !is_in_file)
        return FAIL(error, -EINVAL,
                    "%s: 'process' says where a probe's file is, and '%s' names none; to count it "
                    "for a process, list it in collectors.process.events",
                    entry->process.origin, event->text);
    if (entry->is_unsafe && !is_in_file)
        return FAIL(error, -EINVAL, "%s: 'unsafe' is for a uretprobe, and '%s' is none; remove it",
                    event->origin, event->text);
    if (is_in_file) {
        point->process = entry->process;
        point->is_unsafe = entry->is_unsafe;
    }
    return 0;
}

bool probe_point_equal(const ProbePoint *a, const ProbePoint *b) {
    if (!a || !b)
        return a == b;
    return text_equal(a->path, b->path) && text_equal(a->provider, b->provider) &&
           text_equal(a->name, b->name) && a->is_return == b->is_return &&
           a->is_unsafe == b->is_unsafe && text_equal(a->process.text, b->process.text);
}
