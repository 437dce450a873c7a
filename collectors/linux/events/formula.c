#include "collectors/linux/events/formula.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/text.h"

enum { MAX_DEPTH = 8 };

typedef struct {
    Arena *arena;
    Formulas *formulas;
    const char *cursor;
    size_t depth; // of the stack, once the operations so far have run
} Compiler;

int formulas_find(const Formulas *formulas, const char *name) {
    FOR_EACH (known, formulas->names)
        if (text_equal(*known, name))
            return (int)(known - formulas->names.items);
    return -1;
}

// Steps past the next character and returns it, if it is one of these.
static char take(Compiler *compiler, const char *characters) {
    compiler->cursor += strspn(compiler->cursor, " ");
    if (!compiler->cursor[0] || !strchr(characters, compiler->cursor[0]))
        return '\0';
    return *compiler->cursor++;
}

static const char *take_word(Compiler *compiler) {
    const char *start = compiler->cursor += strspn(compiler->cursor, " ");
    compiler->cursor += strspn(start, "abcdefghijklmnopqrstuvwxyz_0123456789");
    return arena_text(compiler->arena, start, (size_t)(compiler->cursor - start));
}

static int emit(Compiler *compiler, FormulaOperation operation) {
    if (operation.code == '#' || operation.code == '<')
        compiler->depth++;
    else
        compiler->depth--;
    ARENA_APPEND(compiler->arena, compiler->formulas->operations, operation);
    return compiler->depth > MAX_DEPTH ? -EINVAL : 0;
}

static int compile_sum(Compiler *compiler);

static int compile_operand(Compiler *compiler) {
    if (take(compiler, "(")) {
        TRY(compile_sum(compiler));
        return take(compiler, ")") ? 0 : -EINVAL;
    }
    const char *word = take_word(compiler);
    if (isdigit((unsigned char)word[0]))
        return emit(compiler, (FormulaOperation){.code = '#', .number = strtod(word, NULL)});
    int place = formulas_find(compiler->formulas, word);
    return place < 0 ? -EINVAL
                     : emit(compiler, (FormulaOperation){.code = '<', .place = (size_t)place});
}

static int compile_product(Compiler *compiler) {
    TRY(compile_operand(compiler));
    for (char code; (code = take(compiler, "*/"));) {
        TRY(compile_operand(compiler));
        TRY(emit(compiler, (FormulaOperation){.code = code}));
    }
    return 0;
}

static int compile_sum(Compiler *compiler) {
    TRY(compile_product(compiler));
    for (char code; (code = take(compiler, "+-"));) {
        TRY(compile_product(compiler));
        TRY(emit(compiler, (FormulaOperation){.code = code}));
    }
    return 0;
}

static int compile_step(Compiler *compiler) {
    Formulas *formulas = compiler->formulas;
    const char *start = compiler->cursor + strspn(compiler->cursor, " ");
    const char *name = take_word(compiler);
    if (!take(compiler, "=") || formulas->names.count >= FORMULA_MAX_VALUES)
        return -EINVAL;
    TRY(compile_sum(compiler));
    TRY(emit(compiler, (FormulaOperation){.code = '>', .place = formulas->names.count}));
    ARENA_APPEND(compiler->arena, formulas->names, name);
    ARENA_APPEND(compiler->arena, formulas->steps,
                 arena_text(compiler->arena, start, (size_t)(compiler->cursor - start)));
    return 0;
}

int formulas_compile(Arena *arena, NameList inputs, const char *text, Formulas *formulas) {
    *formulas = (Formulas){.input_count = inputs.count};
    FOR_EACH (input, inputs)
        ARENA_APPEND(arena, formulas->names, *input);
    Compiler compiler = {.arena = arena, .formulas = formulas, .cursor = text};
    do
        TRY(compile_step(&compiler));
    while (take(&compiler, ";"));
    return compiler.cursor[0] ? -EINVAL : 0;
}

static double apply(char code, double left, double right) {
    switch (code) {
    case '+':
        return left + right;
    case '-':
        return left - right;
    case '*':
        return left * right;
    default:
        return right == 0 ? 0 : left / right;
    }
}

void formulas_run(const Formulas *formulas, double values[FORMULA_MAX_VALUES]) {
    double stack[MAX_DEPTH + 2] = {0};
    double *top = stack + 1;
    FOR_EACH (operation, formulas->operations) {
        if (operation->code == '#') {
            *++top = operation->number;
        } else if (operation->code == '<') {
            *++top = values[operation->place];
        } else if (operation->code == '>') {
            values[operation->place] = *top--;
        } else {
            top--;
            top[0] = apply(operation->code, top[0], top[1]);
        }
    }
}
