// The table that `doctor` prints: a row for each check, with its result and the details.
#pragma once

#include "exporter/app.h"

typedef struct {
    Buffer out;
    bool has_failure;
} DoctorTable;

// The details may hold any name from the host.
void doctor_row(DoctorTable *table, const char *check, Severity severity, const char *format, ...)
    PRINTF_LIKE(4);

// A further line of details for the last row.
void doctor_continue_row(DoctorTable *table, const char *details);

typedef struct {
    const char *what; // in the plural
    double expected;
    double measured;
    bool is_scaled; // for multiplexing, which makes it an estimate
} LoadCount;

// A row that fails unless the two are within 1%, or within 10% for an estimate.
void doctor_compare(DoctorTable *table, const char *check, LoadCount comparison);

// Adds the rows of the known loads. It comes before the app starts, whose events would take the
// counters, and before any thread or filter.
void doctor_run_loads(const App *app, DoctorTable *table);
