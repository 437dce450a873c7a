#include "collectors/helper/demangle.h"

#include <stdlib.h>

#define HAVE_DECL_BASENAME 1 // or libiberty.h declares it again, and differently
#include <libiberty/demangle.h>

#include "base/text.h"
#include "collectors/helper/symbols.h"

enum { MAX_SHOWN_DEPTH = 8 };

// The length of what must not be taken for a bracket, or else 1.
static size_t token_length(const char *text) {
    const char *symbol = text_after(text, "operator");
    if (symbol)
        return (size_t)(symbol - text) + strspn(symbol, "<>=-");
    return text_after(text, "->") ? 2 : 1;
}

// Puts ... for the arguments that lie within more than `most` brackets.
static void shorten(const char *text, size_t most, Buffer *out) {
    out->length = 0;
    for (size_t depth = 0; *text; text += token_length(text)) {
        if (*text == '>' && depth > 0)
            depth--;
        if (depth <= most)
            buffer_add(out, text, token_length(text));
        if (*text == '<' && depth++ == most)
            buffer_add_text(out, "...");
    }
}

// Rust's older scheme looks like C++'s, so it comes first.
void demangle(const char *symbol, char name[MAX_NAME_BYTES]) {
    char bare[MAX_MANGLED_BYTES];
    snprintf(bare, sizeof bare, "%s", symbol);
    bare[strcspn(bare, "@")] = '\0';
    char *plain = rust_demangle(bare, DMGL_NO_OPTS) ?: cplus_demangle_v3(bare, DMGL_NO_OPTS);
    const char *text = plain ?: bare;
    CLEANUP(buffer_free) Buffer shorter = {0};
    for (size_t depth = MAX_SHOWN_DEPTH; plain && strlen(text) >= MAX_NAME_BYTES && depth-- > 0;) {
        shorten(plain, depth, &shorter);
        text = shorter.failed ? plain : buffer_string(&shorter);
    }
    snprintf(name, MAX_NAME_BYTES, "%.*s", MAX_NAME_BYTES - 1, text);
    free(plain);
}
