#include "exporter/commands/doctor_table.h"

#include <stdarg.h>
#include <stdlib.h>

#include "base/text.h"

static void add_line(DoctorTable *table, const char *check, const char *result,
                     const char *details) {
    CLEANUP(buffer_free) Buffer text = {0};
    text_add_utf8(&text, details);
    table->out.failed |= text.failed;
    buffer_printf(&table->out, "%-18s %-6s ", check, result);
    text_add_printable(&table->out, buffer_string(&text));
    buffer_add_char(&table->out, '\n');
}

void doctor_row(DoctorTable *table, const char *check, Severity severity, const char *format, ...) {
    static const char *const results[] = {[FINE] = "ok", [NOTE] = "note", [FAILURE] = "FAIL"};
    char *details = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&details, format, arguments);
    va_end(arguments);
    table->has_failure |= severity == FAILURE;
    if (length < 0) {
        table->out.failed = true;
        return;
    }
    add_line(table, check, results[severity], details);
    free(details);
}

void doctor_continue_row(DoctorTable *table, const char *details) {
    add_line(table, "", "", details);
}

void doctor_compare(DoctorTable *table, const char *check, LoadCount comparison) {
    double allowed = comparison.is_scaled ? 10 : 1;
    double percent = 100 * (comparison.measured / comparison.expected - 1);
    bool is_close = percent >= -allowed && percent <= allowed;
    doctor_row(table, check, is_close ? FINE : FAILURE,
               "expected %.0f %s, measured %.0f: %+.2f%%, of %.0f%% allowed", comparison.expected,
               comparison.what, comparison.measured, percent, allowed);
    if (!is_close)
        doctor_continue_row(table, "don't trust such counts here; if it happens on a quiet machine "
                                   "too, report it with this table");
}
