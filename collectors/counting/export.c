#include "counting/export.h"

typedef struct ColumnExport {
    Family *scaled;
    Family *raw;
    bool any_starved;
    bool any_ran;
    bool any_never_ran;
} ColumnExport;

Export export_begin(const Counters *counters, Snapshot *snapshot) {
    Export export = {.snapshot = snapshot, .counters = counters};
    export.columns = arena_alloc(&snapshot->arena, counters->columns.count * sizeof(ColumnExport));
    for (size_t i = 0; export.columns && i < counters->columns.count; i++) {
        const Column *column = &counters->columns.items[i];
        export.columns[i].scaled = snapshot_family(snapshot, &column->scaled);
        if (counters->owner->context->config->raw)
            export.columns[i].raw = snapshot_family(snapshot, &column->raw);
    }
    export.time_enabled = snapshot_family(snapshot, &counters->time_enabled);
    export.time_running = snapshot_family(snapshot, &counters->time_running);
    return export;
}

static void add(const Export *export, Family *family, Sample sample, uint64_t count,
                double counts_per_unit) {
    sample.value = (double)count / counts_per_unit;
    snapshot_add(export->snapshot, family, sample);
}

void export_row(Export *export, Total *row, const Labels *target, const Labels *cpu, bool is_live) {
    for (size_t i = 0; export->columns && i < export->counters->columns.count; i++) {
        const Column *column = &export->counters->columns.items[i];
        ColumnExport *out = &export->columns[i];
        Total *total = &row[i];
        if (!total->opened)
            continue;
        total_settle(total);
        out->any_starved |= is_live && total->starved;
        out->any_never_ran |= is_live && total_never_ran(total);
        out->any_ran |= total->running_ns > 0;

        if (column->time_labels) {
            Sample times = {.labels = {target, cpu, column->time_labels}};
            add(export, export->time_enabled, times, total->enabled_ns, 1e9);
            add(export, export->time_running, times, total->running_ns, 1e9);
        }
        if (total->starved || total_never_ran(total))
            continue;
        Sample counts = {.labels = {target, cpu, column->labels}};
        add(export, out->scaled, counts, total->scaled, column->counts_per_unit);
        add(export, out->raw, counts, total->raw, column->counts_per_unit);
    }
}

void export_tally(Export *export, const Tally *tally, const Labels *target, bool is_live) {
    const CpuWatch *cpus = &export->counters->owner->context->cpus;
    if (!tally->per_cpu)
        export_row(export, tally->totals, target, NULL, is_live);
    for (int cpu = 0; tally->per_cpu && cpu < cpus->slot_count; cpu++)
        export_row(export, tally_row(tally, cpu), target, cpus->slots[cpu].labels,
                   is_live && cpus->slots[cpu].generation);
}

void export_end(const Export *export) {
    StatusBoard *board = &export->counters->owner->context->statuses;
    FOR_EACH (column, export->counters->columns)
        if (export->columns && column->status->state == STATE_STARVED)
            status_set(board, column->status, STATE_COUNTING, "");
    for (size_t i = 0; export->columns && i < export->counters->columns.count; i++) {
        const ColumnExport *out = &export->columns[i];
        if (out->any_starved || (out->any_never_ran && !out->any_ran))
            status_set(board, export->counters->columns.items[i].status, STATE_STARVED,
                       "the group opened but gets no time on the PMU; split it, or free a counter "
                       "('sysctl -w kernel.nmi_watchdog=0', or stop a program that pins events)");
    }
}

size_t export_series_per_row(const Counters *counters) {
    size_t series = 0;
    FOR_EACH (column, counters->columns)
        series += (counters->owner->context->config->raw ? 2U : 1U) + (column->time_labels ? 2 : 0);
    return series;
}
