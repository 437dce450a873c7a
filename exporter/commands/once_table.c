// Writes a report as text for a terminal. Names from the host end their lines, so that their width
// moves no column, and their control characters are escaped.
#include <inttypes.h>
#include <math.h>

#include "base/text.h"
#include "exporter/commands/once_report.h"
#include "exporter/missing.h"

// The figures that the table derives from two others: IPC, miss rates, top-down's shares.

typedef struct {
    const char *event;
    const char *divisor;
    double factor;
    int decimals;
    const char *unit;    // follows the value: " IPC", "% of slots"
    const char *heading; // of a column
} Ratio;

#define SHARE_OF(whole, heading) whole, 100, 1, "% of " whole, heading

static const Ratio ratios[] = {
    {"instructions", "cycles", 1, 2, " IPC", "IPC"},
    {"cycles", "cpu_clock_seconds", 1e-9, 2, " GHz", "GHz"},
    {"cycles", "task_clock_seconds", 1e-9, 2, " GHz", "GHz"},
    {"cache_misses", SHARE_OF("cache_references", "cache_miss%")},
    {"branch_misses", SHARE_OF("branches", "branch_miss%")},
    {"llc_load_misses", SHARE_OF("llc_loads", "llc_miss%")},
    {"l1_dcache_load_misses", SHARE_OF("l1_dcache_loads", "l1d_miss%")},
    {"dtlb_load_misses", "instructions", 1000, 2, " per 1,000 instructions", "dtlb_mpki"},
    {"itlb_load_misses", "instructions", 1000, 2, " per 1,000 instructions", "itlb_mpki"},
    {"stalled_cycles_frontend", SHARE_OF("cycles", "fe_stalled%")},
    {"stalled_cycles_backend", SHARE_OF("cycles", "be_stalled%")},
    {"topdown_retiring", SHARE_OF("slots", "retiring%")},
    {"topdown_bad_spec", SHARE_OF("slots", "bad_spec%")},
    {"topdown_fe_bound", SHARE_OF("slots", "fe_bound%")},
    {"topdown_be_bound", SHARE_OF("slots", "be_bound%")},
    {"topdown_smt_contention", SHARE_OF("slots", "smt_contention%")},
};

static bool is_clock(const char *event) {
    return text_equal(event, "cpu_clock_seconds") || text_equal(event, "task_clock_seconds");
}

// Modifiers end a name, and both must have the same: instructions_user goes with cycles_user.
static const Figure *find_divisor(const ReportSection *section, const Figure *figure,
                                  const char *event, const char *divisor) {
    const char *modifiers = text_after(figure->name, event);
    if (!modifiers)
        return NULL;
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s%s", divisor, modifiers);
    const Figure *found = section_find(section, name);
    bool is_alike = found && found->is_user_only == figure->is_user_only &&
                    found->spread.count == figure->spread.count;
    return is_alike && found->spread.mean > 0 ? found : NULL;
}

// NULL if the figure has none, or what it is divided by wasn't measured alike.
static const Ratio *ratio_find(const Report *report, const ReportSection *section,
                               const Figure *figure, double *value) {
    static const Ratio cpus = {.decimals = 2, .unit = " CPUs", .heading = "CPUs"};
    // The clocks of the machine and of the root cgroup go on while it idles.
    bool has_clock = section->kind != SECTION_MACHINE && !text_equal(section->id, "/");
    if (is_clock(figure->name) && has_clock) {
        *value = figure->spread.mean / report->elapsed.mean;
        return &cpus;
    }
    for (const Ratio *ratio = ratios; ratio < ratios + ARRAY_SIZE(ratios); ratio++) {
        const Figure *divisor = find_divisor(section, figure, ratio->event, ratio->divisor);
        if (!divisor || (is_clock(divisor->name) && !has_clock))
            continue;
        *value = ratio->factor * (figure->spread.mean / divisor->spread.mean);
        return ratio;
    }
    return NULL;
}

enum {
    MAX_CGROUPS = 20,
    MAX_SERIES = 10, // of one family
    VALUE_WIDTH = 18,
    NAME_WIDTH = 24,
    GRID_WIDTH = 90, // without the workloads' names
    TEXT_WIDTH = 100,
};

typedef struct {
    char text[64];
} Cell;

// With commas between the thousands, whatever the locale.
static Cell format_number(double value, int decimals) {
    char plain[40];
    snprintf(plain, sizeof plain, "%.*f", decimals, value);
    size_t whole_digits = strspn(plain, "0123456789");
    Cell cell = {""};
    char *end = cell.text;
    for (size_t i = 0; plain[i]; i++) {
        if (i > 0 && i < whole_digits && (whole_digits - i) % 3 == 0)
            *end++ = ',';
        *end++ = plain[i];
    }
    return cell;
}

static Cell format_mean(const Figure *figure) {
    double mean = figure->spread.mean;
    if (figure->unit && !text_equal(figure->unit, "bytes"))
        return format_number(mean, 6);
    return format_number(mean, mean < 100 && mean != floor(mean) ? 2 : 0);
}

static double share_on_pmu(const Figure *figure) {
    return figure->enabled_seconds > 0 ? figure->running_seconds / figure->enabled_seconds : 1;
}

static bool is_multiplexed(const Figure *figure) {
    return share_on_pmu(figure) < 0.999;
}

static void end_line(Buffer *out) {
    while (out->length > 0 && out->data[out->length - 1] == ' ')
        out->length--;
    buffer_add_char(out, '\n');
}

static void add_value(Buffer *out, const Report *report, const Figure *figure) {
    const Spread *spread = &figure->spread;
    buffer_printf(out, "%*s  ", VALUE_WIDTH, spread->count > 0 ? format_mean(figure).text : "-");
    if (spread->count > 1 && spread->mean > 0)
        buffer_printf(out, "± %5.1f%%  ", 100 * spread_deviation(spread) / spread->mean);
    else if (report->elapsed.count > 1)
        buffer_printf(out, "%10s", "");
}

static void add_derived(Buffer *out, const Report *report, const ReportSection *section,
                        const Figure *figure) {
    double value = 0;
    const Ratio *ratio = ratio_find(report, section, figure, &value);
    double rate = figure->spread.mean / report->elapsed.mean;
    if (ratio)
        buffer_printf(out, "%.*f%s  ", ratio->decimals, value, ratio->unit);
    else if (text_equal(figure->unit, "joules"))
        buffer_printf(out, "%.1f W  ", rate);
    else if (!figure->is_level && !text_equal(figure->unit, "seconds"))
        buffer_printf(out, "%s/s  ", format_number(rate, rate < 100 ? 1 : 0).text);
}

static void write_event(Buffer *out, const Report *report, const ReportSection *section,
                        const Figure *figure) {
    add_value(out, report, figure);
    buffer_printf(out, "%-*s ", NAME_WIDTH, figure->name);
    uint64_t runs = figure->spread.count;
    if (runs == 0)
        buffer_add_text(out, "(not counted)");
    else
        add_derived(out, report, section, figure);
    if (runs > 0 && runs < report->elapsed.count)
        buffer_printf(out, "(counted in %" PRIu64 " of the runs) ", runs);
    if (figure->is_user_only)
        buffer_add_text(out, "(user mode only) ");
    if (is_multiplexed(figure))
        buffer_printf(out, "(multiplexed: scaled from %.1f%% of the time)",
                      100 * share_on_pmu(figure));
    end_line(out);
}

static void write_events(Buffer *out, const Report *report, const ReportSection *section) {
    buffer_add_text(out, section->kind == SECTION_PROCESS ? "\nprocess " : "\n");
    text_add_printable(out, section->title);
    buffer_add_text(out, ":\n");
    FOR_EACH (figure, section->figures)
        write_event(out, report, section, *figure);
}

static void write_time(Buffer *out, const Report *report, const char *name, Spread spread) {
    if (spread.count == 0)
        return;
    add_value(out, report, &(Figure){.unit = "seconds", .spread = spread});
    buffer_printf(out, "%s\n", name);
}

// A column of the cgroups' grid: an event, or the ratio that it has.
typedef struct {
    const char *event;
    const char *heading;
    bool is_ratio;
    int width;
} GridColumn;

typedef VECTOR(GridColumn) GridColumns;
typedef VECTOR(const ReportSection *) CgroupSections;

static Cell format_cell(const Report *report, const ReportSection *cgroup,
                        const GridColumn *column) {
    const Figure *figure = section_find(cgroup, column->event);
    double value = 0;
    const Ratio *ratio =
        figure && column->is_ratio ? ratio_find(report, cgroup, figure, &value) : NULL;
    if (!figure || (column->is_ratio && !ratio))
        return (Cell){"-"};
    Cell number = ratio ? format_number(value, ratio->decimals) : format_mean(figure);
    Cell cell;
    snprintf(cell.text, sizeof cell.text, "%s%.60s", is_multiplexed(figure) ? "~" : "",
             number.text);
    return cell;
}

static void add_column(Report *report, CgroupSections cgroups, GridColumns *columns,
                       GridColumn column) {
    FOR_EACH (known, *columns)
        if (text_equal(known->event, column.event) && known->is_ratio == column.is_ratio)
            return;
    column.width = (int)strlen(column.heading);
    FOR_EACH (cgroup, cgroups)
        column.width = MAX(column.width, (int)strlen(format_cell(report, *cgroup, &column).text));
    ARENA_APPEND(&report->arena, *columns, column);
}

static bool has_namesake(CgroupSections cgroups, const ReportSection *cgroup) {
    FOR_EACH (other, cgroups)
        if (*other != cgroup && text_equal((*other)->title, cgroup->title))
            return true;
    return false;
}

static void write_grid(Buffer *out, const Report *report, CgroupSections cgroups,
                       GridColumns columns) {
    buffer_add_char(out, '\n');
    FOR_EACH (column, columns)
        buffer_printf(out, "  %*s", column->width, column->heading);
    buffer_add_text(out, "  workload\n");
    FOR_EACH (cgroup, cgroups) {
        FOR_EACH (column, columns)
            buffer_printf(out, "  %*s", column->width, format_cell(report, *cgroup, column).text);
        buffer_add_text(out, "  ");
        text_add_printable(out, (*cgroup)->title);
        if (has_namesake(cgroups, *cgroup)) {
            buffer_add_char(out, ' ');
            text_add_printable(out, (*cgroup)->id);
        }
        buffer_add_char(out, '\n');
    }
}

// Columns that don't fit go to a further grid.
static void write_grids(Buffer *out, const Report *report, CgroupSections cgroups,
                        GridColumns columns) {
    for (size_t first = 0, end = 0; first < columns.count; first = end) {
        int width = columns.items[end++].width + 2;
        while (end < columns.count && width + columns.items[end].width + 2 <= GRID_WIDTH)
            width += columns.items[end++].width + 2;
        write_grid(out, report, cgroups, (GridColumns){columns.items + first, end - first});
    }
}

// Its CPU time, or without that its first event.
static double activity_of(const ReportSection *cgroup) {
    const Figure *clock = section_find(cgroup, "cpu_clock_seconds");
    return (clock ?: cgroup->figures.items[0])->spread.mean;
}

static int busiest_first(const void *a, const void *b) {
    const ReportSection *one = *(const ReportSection *const *)a;
    const ReportSection *other = *(const ReportSection *const *)b;
    if (activity_of(one) == activity_of(other))
        return strcmp(one->title, other->title);
    return activity_of(one) < activity_of(other) ? 1 : -1;
}

static void write_cgroups(Buffer *out, Report *report) {
    CgroupSections cgroups = {0};
    FOR_EACH (section, report->sections)
        if ((*section)->kind == SECTION_CGROUP)
            ARENA_APPEND(&report->arena, cgroups, *section);
    if (!cgroups.items)
        return;
    qsort(cgroups.items, cgroups.count, sizeof(ReportSection *), busiest_first);
    size_t left_out = cgroups.count - MIN(cgroups.count, MAX_CGROUPS);
    cgroups.count -= left_out;

    GridColumns columns = {0};
    double least_share = 1;
    FOR_EACH (cgroup, cgroups) {
        FOR_EACH (item, (*cgroup)->figures) {
            const char *event = (*item)->name;
            const Ratio *ratio = ratio_find(report, *cgroup, *item, &(double){0});
            add_column(report, cgroups, &columns, (GridColumn){.event = event, .heading = event});
            if (ratio)
                add_column(
                    report, cgroups, &columns,
                    (GridColumn){.event = event, .heading = ratio->heading, .is_ratio = true});
            if (is_multiplexed(*item))
                least_share = MIN(least_share, share_on_pmu(*item));
        }
    }
    write_grids(out, report, cgroups, columns);
    if (least_share < 1)
        buffer_printf(out, "  ~ multiplexed: scaled from %.1f%% of the time or more\n",
                      100 * least_share);
    if (left_out > 0)
        buffer_printf(out, "  and %zu less busy; --format=prometheus has them all\n", left_out);
}

static int largest_first(const void *a, const void *b) {
    double one = (*(const Figure *const *)a)->spread.mean;
    double other = (*(const Figure *const *)b)->spread.mean;
    return (one < other) - (one > other);
}

static void write_family(Buffer *out, const Report *report, ReportSection *family) {
    Figure **figures = family->figures.items;
    qsort(figures, family->figures.count, sizeof(Figure *), largest_first);
    size_t count = 0;
    while (count < family->figures.count && figures[count]->spread.mean > 0)
        count++;
    if (count > 0)
        buffer_printf(out, "\n%s:\n", family->title);
    for (size_t i = 0; i < MIN(count, MAX_SERIES); i++) {
        add_value(out, report, figures[i]);
        text_add_printable(out, figures[i]->name);
        end_line(out);
    }
    if (count > MAX_SERIES)
        buffer_printf(out, "%*s  and %zu smaller\n", VALUE_WIDTH, "", count - MAX_SERIES);
}

// Breaks it at spaces, and indents the further lines.
static void write_paragraph(Buffer *out, const char *text) {
    CLEANUP(buffer_free) Buffer escaped = {0};
    text_add_printable(&escaped, text);
    out->failed |= escaped.failed;
    buffer_add_char(out, '\n');
    size_t line_start = out->length;
    for (const char *word = buffer_string(&escaped); *word; word += strspn(word, " ")) {
        size_t length = strcspn(word, " ");
        if (out->length > line_start && out->length - line_start + length > TEXT_WIDTH) {
            end_line(out);
            line_start = out->length;
            buffer_add_text(out, "  ");
        }
        buffer_printf(out, "%.*s ", (int)length, word);
        word += length;
    }
    end_line(out);
}

static void write_missing(Buffer *out, Arena *arena, const Runner *runner) {
    MissingList list = missing_list(runner, arena);
    FOR_EACH (entry, list) {
        const Missing *missing = *entry;
        const char *what = names_join(missing->where, arena);
        const char *how = missing->state;
        if (missing->events.count > 0) {
            how = arena_printf(arena, "%s collector%s, %s", what,
                               missing->where.count > 1 ? "s" : "", how);
            what = names_join(missing->events, arena);
        }
        write_paragraph(out, arena_printf(arena, "%s: %s (%s): %s",
                                          missing->still_counts ? "partial" : "missing", what, how,
                                          missing->reason));
    }
}

void report_write_table(Report *report, const Runner *runner, Buffer *out) {
    if (report->arena.failed) {
        out->failed = true;
        return;
    }
    buffer_add_char(out, '\n'); // a command may have left a line open
    if (report->elapsed.count > 1)
        buffer_printf(out, "mean of %" PRIu64 " runs, ± one standard deviation:\n",
                      report->elapsed.count);
    write_time(out, report, "seconds elapsed", report->elapsed);
    write_time(out, report, "seconds in user mode", report->user);
    write_time(out, report, "seconds in the kernel", report->system);
    for (SectionKind kind = SECTION_PROCESS; kind <= SECTION_MACHINE; kind++)
        FOR_EACH (section, report->sections)
            if ((*section)->kind == kind)
                write_events(out, report, *section);
    write_cgroups(out, report);
    FOR_EACH (section, report->sections)
        if ((*section)->kind == SECTION_FAMILY)
            write_family(out, report, *section);
    write_missing(out, &report->arena, runner);
    FOR_EACH (warning, report->warnings)
        write_paragraph(out, arena_printf(&report->arena, "warning: %s", *warning));
    out->failed |= report->arena.failed;
}
