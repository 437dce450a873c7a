// Prints one field of a tracepoint's record as the tracepoint itself would: a state by its name, an
// address with its dots. The part of the print format that is about that field is cut out, and
// libtraceevent runs it. The rest, which often holds C that it can't parse, is never looked at.
#pragma once

#include "collectors/linux/events/fields.h"

typedef struct FieldPrinter FieldPrinter;

// For a field that the tracepoint has.
int field_printer_open(const Event *tracepoint, const char *name, TraceField field,
                       FieldPrinter **printer, Error *error);
void field_printer_close(FieldPrinter **printer); // takes NULL

// The text lasts until the next call. NULL if the record is too short for the field.
const char *field_print(FieldPrinter *printer, const uint8_t *raw, size_t raw_size);
