// `explain`: how each event is encoded, one logfmt line for each PMU; and a preset's formulas.
#include "base/text.h"
#include "collectors/core/probes/listed.h"
#include "collectors/linux/events/parse.h"
#include "collectors/linux/events/presets.h"
#include "exporter/commands/commands.h"

static void add_flag(Buffer *out, const char *name, unsigned value) {
    if (value)
        buffer_printf(out, " %s=%u", name, value);
}

static void add_metric(Buffer *out, Arena *arena, const Event *event, const Encoding *encoding) {
    buffer_printf(out, " metric=perf_%s_%s%s", event_is_uncore(event) ? "uncore" : "cgroup",
                  event_name(arena, event, ""), encoding->is_snapshot ? "" : "_total");
}

static void add_line(Buffer *out, Arena *arena, const Event *event, const Encoding *encoding) {
    const struct perf_event_attr *attr = &encoding->spec.attr;
    buffer_printf(out, "pmu=%s type=%u config=0x%llx config1=0x%llx config2=0x%llx",
                  encoding_pmu_name(encoding), attr->type, attr->config, attr->config1,
                  attr->config2);
    if (event->probe && event->probe->path)
        buffer_printf(out, " offset=0x%llx semaphore=0x%llx", attr->probe_offset,
                      attr->config >> SEMAPHORE_SHIFT);
    add_flag(out, "bp_type", attr->bp_type);
    add_flag(out, "exclude_user", attr->exclude_user);
    add_flag(out, "exclude_kernel", attr->exclude_kernel);
    add_flag(out, "exclude_hv", attr->exclude_hv);
    add_flag(out, "exclude_host", attr->exclude_host);
    add_flag(out, "exclude_guest", attr->exclude_guest);
    add_flag(out, "exclude_idle", attr->exclude_idle);
    add_flag(out, "pinned", attr->pinned);
    add_flag(out, "exclusive", attr->exclusive);
    add_flag(out, "precise_ip", attr->precise_ip);
    buffer_printf(out, " modifiers=%s unit=%s scale=%.10g name=%s", event->modifiers,
                  event->unit ?: "", 1 / encoding->counts_per_unit, event_name(arena, event, ""));
    if (!event->is_input)
        add_metric(out, arena, event, encoding);
    if (encoding->recipe)
        buffer_printf(out, " recipe=%s", encoding->recipe);
    buffer_add_text(out, " event=\"");
    text_add_escaped(out, event->text, "\\\"");
    buffer_add_text(out, "\"\n");
}

// `event` is the first of the preset's results, and the others follow it.
static void add_formulas(Buffer *out, Arena *arena, const EventList *events, const Event *event,
                         const Encoding *encoding) {
    const Formulas *formulas = encoding->formulas;
    for (size_t i = 0; i < formulas->steps.count; i++) {
        const char *name = formulas->names.items[formulas->input_count + i];
        buffer_printf(out, "pmu=%s name=%s", encoding_pmu_name(encoding), name);
        for (const Event *result = event;
             result < events->items + events->count && event_is_derived(result); result++)
            if (text_equal(result->stem, name))
                add_metric(out, arena, result, encoding);
        buffer_printf(out, " recipe=%s formula=\"%s\"\n", encoding->recipe,
                      formulas->steps.items[i]);
    }
}

// The events of a preset are those of the machine as a whole, for which most recipes hold.
static int resolve(App *app, Arena *arena, const EventEntry *entry, EventList *events,
                   Error *error) {
    const Catalog *catalog = &app->setup->catalog;
    const Preset *preset = presets_find(entry->event.text);
    if (!preset)
        return entry_resolve(arena, catalog, entry, events, error);
    PresetRequest request = {
        .catalog = catalog, .preset = preset, .origin = entry->event.origin, .sums_all_cpus = true};
    return preset_resolve(arena, request, events, error);
}

// Gives a probe an encoding for each of its sites.
static void place_probe(const Setup *setup, Arena *arena, Event *event) {
    Event placed;
    Error reason;
    int result = probe_look_up(arena, &setup->config, &setup->catalog, event, &placed, &reason);
    if (result < 0)
        event_set_problem(arena, event, result, reason.message);
    else
        *event = placed;
}

static int resolve_all(App *app, Arena *arena, EntryList entries, EventList *events, Error *error) {
    FOR_EACH (entry, entries)
        TRY(entry->members.given ? resolve_all(app, arena, entry->members, events, error)
                                 : resolve(app, arena, entry, events, error));
    return 0;
}

int command_explain(App *app, WordList operands, Error *error) {
    CLEANUP(arena_free) Arena arena = {0};
    EntryList entries = {0};
    EventList events = {0};
    FOR_EACH (operand, operands)
        if (event_list_parse(&arena, *operand, &entries, error) < 0)
            return COMMAND_BAD_USAGE;
    if (resolve_all(app, &arena, entries, &events, error) < 0)
        return COMMAND_BAD_USAGE;
    CLEANUP(buffer_free) Buffer output = {0};
    const char *last_reason = NULL;
    bool follows_input = false; // as only the first of a preset's results does
    FOR_EACH (event, events) {
        if (event->probe)
            place_probe(app->setup, &arena, event);
        FOR_EACH (encoding, event->encodings) {
            if (!encoding->formulas)
                add_line(&output, &arena, event, encoding);
            else if (follows_input)
                add_formulas(&output, &arena, &events, event, encoding);
        }
        follows_input = event->is_input;
        if (event->problem && !text_equal(event->reason, last_reason))
            log_error("%s", event->reason);
        if (event->problem)
            last_reason = event->reason;
    }
    output.failed |= arena.failed;
    TRY(command_print(&output, error));
    return last_reason ? COMMAND_FAILED : 0;
}
