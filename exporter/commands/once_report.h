// What `once` measured, arranged for people: sections of figures, each with its mean and spread.
//
// The store is read before and after each run, and a figure is the growth of its series, summed
// over CPUs, sockets and kinds of core. A run in which any of them was withheld adds nothing to it.
#pragma once

#include "base/dict.h"
#include "collectors/core/runner.h"

// Welford's running mean and variance.
typedef struct {
    uint64_t count;
    double mean;
    double squares; // of the distances from the mean
} Spread;

void spread_add(Spread *spread, double value);

// The sample's standard deviation; it takes two values.
double spread_deviation(const Spread *spread);

// The sum over some series, at one reading.
typedef struct {
    double value;
    double enabled_seconds; // of its event group
    double running_seconds;
    bool is_present;
    bool is_withheld;
} Sum;

typedef struct {
    const char *name;
    const char *unit; // or NULL
    bool is_level;    // a gauge, which is taken as it is
    bool is_user_only;
    Sum before;
    Sum now;
    Spread spread;
    double enabled_seconds; // over all runs
    double running_seconds; // likewise
} Figure;

typedef enum {
    SECTION_PROCESS,
    SECTION_MACHINE,
    SECTION_CGROUP,
    SECTION_FAMILY, // of a sampler or the scheduler: a figure for each series, not for each event
} SectionKind;

typedef struct {
    SectionKind kind;
    const char *id; // of a cgroup, its path
    const char *title;
    VECTOR(Figure *) figures;
} ReportSection;

typedef struct {
    Arena arena; // its `failed` stands for the whole report
    Dict by_key; // owns the sections and the figures
    VECTOR(ReportSection *) sections;
    Spread elapsed; // in seconds
    Spread user;    // a command's seconds in user mode
    Spread system;  // and in the kernel
    VECTOR(const char *) warnings;
} Report;

// Each follows a reading of the collectors: before a run, and after it.
void report_take_reading(Report *report, const Runner *runner);
void report_end_run(Report *report, const Runner *runner, uint64_t elapsed_ns);

// Logs it, and keeps it for the table; once for each text.
void report_warn(Report *report, const char *warning);

// NULL unless it was measured.
const Figure *section_find(const ReportSection *section, const char *name);

// It sorts the report. The runner says what is missing, and why.
void report_write_table(Report *report, const Runner *runner, Buffer *out);

void report_free(Report *report);
