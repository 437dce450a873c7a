#include "collectors/core/probes/listed.h"

#include "base/log.h"
#include "base/text.h"
#include "collectors/core/probes/attachment.h"
#include "collectors/helper/client.h"
#include "collectors/linux/events/parse.h"

const ProcessTarget *probe_target(const Config *config, const ProbePoint *point) {
    FOR_EACH (target, config->targets)
        if (text_equal(target->name.text, point->process.text))
            return target;
    return NULL;
}

static bool is_listed(EventList probes, const ProbePoint *point) {
    FOR_EACH (probe, probes)
        if (probe_point_equal(probe->probe, point))
            return true;
    return false;
}

int probes_list(Arena *arena, const Config *config, const Catalog *catalog, EntryList entries,
                EventList *probes, Error *error) {
    TRY(entries_for_host(arena, &catalog->cpu, entries, &entries, error));
    FOR_EACH (entry, entries) {
        EventList events = {0};
        TRY(probes_list(arena, config, catalog, entry->members, probes, error));
        if (probe_point_is_meant(entry->event.text))
            TRY(entry_resolve(arena, catalog, entry, &events, error));
        FOR_EACH (event, events) {
            if (event->probe && entry->process.text && !probe_target(config, event->probe))
                return FAIL(error, -EINVAL,
                            "%s: there is no target '%s'; add it to collectors.process.targets",
                            entry->process.origin, entry->process.text);
            if (event->probe && !is_listed(*probes, event->probe))
                ARENA_APPEND(arena, *probes, *event);
        }
    }
    return arena->failed ? FAIL_NO_MEMORY(error) : 0;
}

// The kernel has a fixed number of places for return addresses, and doesn't tell when they run out.
void probes_warn(EventList probes) {
    FOR_EACH (probe, probes)
        if (probe->probe->is_return && !probe->probe->path)
            log_warn("%s: %s misses returns while more tasks are in that function than the machine "
                     "has CPUs; if it can sleep, count its calls with a kprobe, and when you time "
                     "them, watch perf_sampler_unpaired_total",
                     probe->origin, probe->text);
}

// A file may turn up closed at any time, and others' roots and maps always are.
Capabilities probe_needs(const Event *probe) {
    if (probe->encodings.count == 0 || !probe->probe->path)
        return 0;
    Capabilities needs = CAPABILITY(CAP_DAC_READ_SEARCH) | CAPABILITY(CAP_SYS_PTRACE);
    if (attachment_is_denied(probe->encodings.items[0].spec.attr.type))
        needs |= CAPABILITY(CAP_SYS_ADMIN);
    return needs;
}

// For a command, which runs no collector.
static ProbedTarget search_for_target(ProcessScan *scan, const Config *config,
                                      const ProbePoint *point) {
    const ProcessTarget *target = probe_target(config, point);
    if (!target)
        return (ProbedTarget){0};
    CLEANUP(cmdlines_free) Cmdlines cmdlines = {.targets = config->targets};
    ProcessList families = process_scan_families(scan, process_scan_match(scan, target, &cmdlines));
    return (ProbedTarget){
        .name = target->name.text, .processes = families, .problem = process_scan_error(scan)};
}

int probe_look_up(Arena *arena, const Config *config, const Catalog *catalog, const Event *probe,
                  Event *placed, Error *error) {
    const ProbePoint *point = probe->probe;
    *placed = *probe;
    if (probe->problem)
        return FAIL(error, probe->problem, "%s", probe->reason);
    if (!point->path)
        return 0;
    TRY(attachment_check_kernel(catalog->paths, point, error));

    placed->encodings.items = NULL;
    placed->encodings.count = 0;
    CLEANUP(process_scan_free) ProcessScan scan = {.procfs = catalog->paths->procfs};
    CLEANUP(located_free) Located located = {0};
    TRY(locate_files(catalog->paths, point, search_for_target(&scan, config, point), &located,
                     error));
    for (size_t file = 0; file < located.count; file++) {
        Sites sites;
        int result = helper_find_sites(located.fds[file], point, &sites, error);
        if (result == -ENOENT && sites.nearest[0])
            error_format(error, "%s. Did you mean '%s'?", error->message, sites.nearest);
        TRY(result);
        for (size_t i = 0; i < sites.count; i++) {
            Encoding encoding = probe->encodings.items[0];
            encoding.spec = attachment_spec(encoding.spec, sites.items[i]);
            ARENA_APPEND(arena, placed->encodings, encoding);
        }
    }
    return arena->failed ? FAIL_NO_MEMORY(error) : 0;
}
