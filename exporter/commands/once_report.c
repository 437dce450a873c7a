#include "exporter/commands/once_report.h"

#include <math.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "collectors/core/workloads/naming.h"

void spread_add(Spread *spread, double value) {
    double distance = value - spread->mean;
    spread->mean += distance / (double)++spread->count;
    spread->squares += distance * (value - spread->mean);
}

double spread_deviation(const Spread *spread) {
    return sqrt(spread->squares / (double)(spread->count - 1));
}

// Finds the item of that key, or makes it zeroed. NULL when memory runs out.
static void *find_or_add(Report *report, Buffer *key, size_t size) {
    void *item = dict_get(&report->by_key, buffer_string(key), key->length)
                     ?: dict_put(&report->by_key, buffer_string(key), key->length, size);
    report->arena.failed |= key->failed || !item;
    return report->arena.failed ? NULL : item;
}

// NULL when memory runs out.
static ReportSection *find_section(Report *report, SectionKind kind, const char *id,
                                   const char *title) {
    CLEANUP(buffer_free) Buffer key = {0};
    buffer_printf(&key, "%d %s", kind, id);
    ReportSection *section = find_or_add(report, &key, sizeof *section);
    if (section && !section->title) {
        *section = (ReportSection){.kind = kind,
                                   .id = arena_printf(&report->arena, "%s", id),
                                   .title = arena_printf(&report->arena, "%s", title)};
        ARENA_APPEND(&report->arena, report->sections, section);
    }
    return section;
}

// Workloads may share a name, so `cgroup` tells their figures apart. NULL when memory runs out.
static Figure *find_figure(Report *report, ReportSection *section, const char *cgroup,
                           const char *name) {
    if (!section)
        return NULL;
    CLEANUP(buffer_free) Buffer key = {0};
    buffer_printf(&key, "%p %zu %s %s", (void *)section, strlen(cgroup), cgroup, name);
    Figure *figure = find_or_add(report, &key, sizeof *figure);
    if (figure && !figure->name) {
        figure->name = arena_printf(&report->arena, "%s", name);
        ARENA_APPEND(&report->arena, section->figures, figure);
    }
    return figure;
}

static const char *own_label(const Series *series, const char *name) {
    const Labels *labels = series_labels(series, 1);
    return labels ? labels_value(labels, name) : NULL;
}

// The section of an event's series; NULL for a workload that isn't served.
static ReportSection *section_of(Report *report, const Series *series) {
    const Subject *subject = series->key.subject;
    const char *process = own_label(series, "process");
    if (process)
        return find_section(report, SECTION_PROCESS, process, process);
    if (!subject)
        return find_section(report, SECTION_MACHINE, "", "the machine");
    if (!subject->is_served || !subject->labels)
        return NULL;
    CLEANUP(buffer_free) Buffer name = {0};
    naming_short_name(subject->labels, &name);
    report->arena.failed |= name.failed;
    return find_section(report, SECTION_CGROUP, labels_value(subject->labels, "cgroup"),
                        buffer_string(&name));
}

static void add_series(Figure *figure, const Family *family, const Series *series) {
    figure->unit = family->spec.unit;
    figure->is_level = family->spec.type == METRIC_GAUGE;
    figure->now.value += series_value(series);
    figure->now.is_present = true;
    figure->now.is_withheld |= series->is_withheld;
}

static const Family *family_of(const Instance *instance, const char *rest) {
    char name[PATH_MAX];
    snprintf(name, sizeof name, "perf_%s_%s", instance->type->section.name, rest);
    return store_family(&instance->context->store, name);
}

static void add_times(Report *report, const Family *family, const EventStatus *status,
                      bool is_running) {
    FOR_EACH_SERVED (series, family) {
        if (!text_equal(own_label(series, "event_group"), status->group))
            continue;
        Figure *figure = find_figure(report, section_of(report, series), "", status->event);
        if (figure && is_running)
            figure->now.running_seconds += series_value(series);
        else if (figure)
            figure->now.enabled_seconds += series_value(series);
    }
}

static void add_event(Report *report, const Instance *instance, const EventStatus *status) {
    const Family *family = family_of(instance, status->event);
    if (!family)
        return;
    const Series *series = NULL;
    TAILQ_FOREACH (series, &family->series, link) {
        Figure *figure = find_figure(report, section_of(report, series), "", status->event);
        if (!figure)
            continue;
        add_series(figure, family, series);
        figure->is_user_only = status->is_user_only;
    }
    add_times(report, family_of(instance, "time_enabled_seconds"), status, false);
    add_times(report, family_of(instance, "time_running_seconds"), status, true);
}

// Of a histogram it takes the sum.
static void add_family(Report *report, const Family *family) {
    if (family->is_withheld || family->spec.type == METRIC_GAUGE)
        return;
    FOR_EACH_SERVED (series, family) {
        const Labels *workload = series_labels(series, 0);
        const Labels *own = series_labels(series, 1);
        CLEANUP(buffer_free) Buffer name = {0};
        if (workload)
            naming_short_name(workload, &name);
        if (own && own->text_length > 0)
            buffer_printf(&name, "%s%.*s", workload ? " " : "", (int)own->text_length, own->text);
        report->arena.failed |= name.failed;
        ReportSection *section =
            find_section(report, SECTION_FAMILY, family->spec.name, family->spec.name);
        const char *cgroup = workload ? labels_value(workload, "cgroup") : "";
        Figure *figure = find_figure(report, section, cgroup, buffer_string(&name));
        if (figure)
            add_series(figure, family, series);
    }
}

void report_take_reading(Report *report, const Runner *runner) {
    FOR_EACH (section, report->sections) {
        FOR_EACH (figure, (*section)->figures) {
            (*figure)->before = (*figure)->now;
            (*figure)->now = (Sum){0};
        }
    }
    FOR_EACH_INSTANCE (instance, runner) {
        if (!instance->is_running)
            continue;
        bool counts_events = family_of(instance, "time_enabled_seconds");
        if (counts_events)
            FOR_EACH (status, instance->statuses.entries)
                add_event(report, instance, *status);
        else
            FOR_EACH (declared, instance->families)
                add_family(report, (*declared)->family);
    }
}

static void end_figure(Figure *figure) {
    const Sum *now = &figure->now;
    // A series that has expired and come back began again at 0.
    Sum before = figure->is_level || now->value < figure->before.value ? (Sum){0} : figure->before;
    double enabled_seconds = now->enabled_seconds - before.enabled_seconds;
    double running_seconds = now->running_seconds - before.running_seconds;
    bool never_ran = enabled_seconds > 0 && running_seconds <= 0;
    if (!now->is_present || now->is_withheld || never_ran)
        return;
    spread_add(&figure->spread, now->value - before.value);
    figure->enabled_seconds += enabled_seconds;
    figure->running_seconds += running_seconds;
}

void report_end_run(Report *report, const Runner *runner, uint64_t elapsed_ns) {
    report_take_reading(report, runner);
    FOR_EACH (section, report->sections) {
        FOR_EACH (figure, (*section)->figures) {
            // A sampled series is born with its first sample, so the runs before it had none.
            if ((*section)->kind == SECTION_FAMILY && (*figure)->spread.count == 0)
                (*figure)->spread.count = report->elapsed.count;
            end_figure(*figure);
        }
    }
    spread_add(&report->elapsed, ns_to_seconds(elapsed_ns));
}

void report_warn(Report *report, const char *warning) {
    FOR_EACH (known, report->warnings)
        if (text_equal(*known, warning))
            return;
    log_warn("%s", warning);
    const char *kept = arena_printf(&report->arena, "%s", warning);
    ARENA_APPEND(&report->arena, report->warnings, kept);
}

const Figure *section_find(const ReportSection *section, const char *name) {
    FOR_EACH (figure, section->figures)
        if (text_equal((*figure)->name, name) && (*figure)->spread.count > 0)
            return *figure;
    return NULL;
}

void report_free(Report *report) {
    dict_clear(&report->by_key);
    arena_free(&report->arena);
}
