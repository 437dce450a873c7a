// Arithmetic over counts, in the text that `explain` shows: "slots = 6 * cycles; rest = slots - x".
// A step may use the inputs and the steps before it, + - * /, parentheses and numbers.
#pragma once

#include "base/arena.h"
#include "base/file.h"

enum { FORMULA_MAX_VALUES = 24 };

typedef struct {
    char code; // an operator; # pushes a number, < pushes a value, and > pops into one
    double number;
    size_t place;
} FormulaOperation;

typedef struct {
    NameList names; // of the values: the inputs, then the steps
    size_t input_count;
    NameList steps; // as written
    VECTOR(FormulaOperation) operations;
} Formulas;

// -EINVAL for a mistake in the text.
int formulas_compile(Arena *arena, NameList inputs, const char *text, Formulas *formulas);

// The place of a value, or -1.
int formulas_find(const Formulas *formulas, const char *name);

// Fills in the values after the inputs. Dividing by 0 gives 0.
void formulas_run(const Formulas *formulas, double values[FORMULA_MAX_VALUES]);
