// `list`: the events that this host offers, by PMU, and the presets.
#include <fnmatch.h>

#include "base/text.h"
#include "collectors/linux/events/generic.h"
#include "collectors/linux/events/parse.h"
#include "collectors/linux/events/presets.h"
#include "collectors/linux/events/vendor.h"
#include "exporter/commands/commands.h"

typedef struct {
    Arena arena;
    const Catalog *catalog;
    const char *pattern;
    const char *heading;
    Buffer out;
} EventListing;

static bool is_wanted(const EventListing *listing, const char *heading, const char *name) {
    return strcasestr(name, listing->pattern) || strcasecmp(heading, listing->pattern) == 0 ||
           fnmatch(listing->pattern, name, FNM_CASEFOLD) == 0;
}

static void add_entry(EventListing *listing, const char *heading, const char *entry) {
    if (!text_equal(heading, listing->heading))
        buffer_printf(&listing->out, "%s%s:\n", listing->heading ? "\n" : "", heading);
    listing->heading = heading;
    buffer_printf(&listing->out, "  %s\n", entry);
}

// Only the kernel knows which generic events a CPU has. Without the right to ask, assume it does.
static bool is_offered(const Event *event) {
    FOR_EACH (encoding, event->encodings) {
        PerfSpec spec = encoding->spec;
        if (encoding->formulas ||
            (spec.attr.type != PERF_TYPE_HARDWARE && spec.attr.type != PERF_TYPE_HW_CACHE))
            return true;
        spec.attr.exclude_kernel = spec.attr.exclude_hv = 1;
        CLEANUP(close_fd) int fd = perf_open(&spec, OWN_THREAD, -1);
        if (fd >= 0 || fd == -EACCES || fd == -EPERM)
            return true;
    }
    return false;
}

static bool is_generic_offered(EventListing *listing, const char *name) {
    EventList events = {0};
    return event_parse(&listing->arena, listing->catalog, (Word){name, ""}, &events,
                       &(Error){""}) == 0 &&
           is_offered(events.items);
}

static void add_name(const char *source, const char *name, void *data) {
    EventListing *listing = data;
    const char *heading = source;
    FOR_EACH (pmu, listing->catalog->pmus) {
        if (pmu->name != source)
            continue;
        if (!catalog_is_first_instance(listing->catalog, pmu))
            return;
        heading = pmu->family;
        name = arena_printf(&listing->arena, "%s/%s/", heading, name);
    }
    if (text_equal(source, VENDOR_SOURCE) && listing->catalog->core_pmu_count == 0)
        return;
    if (is_wanted(listing, heading, name) &&
        (!text_equal(source, HARDWARE_SOURCE) || is_generic_offered(listing, name)))
        add_entry(listing, heading, name);
}

static int add_preset(EventListing *listing, const Preset *preset, Error *error) {
    EventList events = {0};
    TRY(preset_resolve(
        &listing->arena,
        (PresetRequest){
            .catalog = listing->catalog, .preset = preset, .origin = "", .sums_all_cpus = true},
        &events, error));
    CLEANUP(buffer_free) Buffer names = {0};
    FOR_EACH (event, events)
        if (!event->is_input && is_offered(event))
            buffer_add_item(&names, event_name(&listing->arena, event, ""));
    if (names.length == 0)
        buffer_printf(&names, "(not here: %s)",
                      events.items[0].reason ?: preset->needs ?: "the CPU offers none of its events");
    add_entry(listing, "presets",
              arena_printf(&listing->arena, "%-9s %s", preset->name, buffer_string(&names)));
    return 0;
}

int command_list(App *app, WordList operands, Error *error) {
    EventListing listing = {.catalog = &app->setup->catalog,
                            .pattern = operands.count > 0 ? operands.items[0].text : ""};
    event_each_name(&app->setup->catalog, add_name, &listing);
    int result = 0;
    for (const Preset *preset = presets; preset->name && result == 0; preset++)
        if (is_wanted(&listing, "presets", preset->name))
            result = add_preset(&listing, preset, error);
    if (app->setup->catalog.tracefs_error)
        log_info("no tracepoints are listed: %s", app->setup->catalog.tracefs_problem.message);
    if (listing.out.length == 0)
        log_info("no event or preset matches '%s'", listing.pattern);
    listing.out.failed |= listing.arena.failed;
    result = result ?: command_print(&listing.out, error);
    arena_free(&listing.arena);
    buffer_free(&listing.out);
    return result;
}
