#include "collectors/core/store/labels.h"

#include "base/text.h"

static Labels *make(LabelList pairs, void (*add_value)(Buffer *, const char *)) {
    CLEANUP(buffer_free) Buffer strings = {0}; // each name and value, ended by a NUL
    CLEANUP(buffer_free) Buffer text = {0};
    size_t count = 0;
    FOR_EACH (pair, pairs) {
        if (!pair->value)
            continue;
        buffer_add(&strings, pair->name, strlen(pair->name) + 1);
        size_t value_start = strings.length;
        add_value(&strings, pair->value);
        buffer_add_char(&strings, '\0');
        if (strings.failed)
            return NULL;
        buffer_add_text(&text, count++ > 0 ? "," : "");
        buffer_add_text(&text, pair->name);
        buffer_add_text(&text, "=\"");
        text_add_escaped(&text, strings.data + value_start, "\\\n\"");
        buffer_add_char(&text, '"');
    }

    size_t size = sizeof(Labels) + count * sizeof(Label) + text.length + 1 + strings.length;
    Labels *labels = text.failed ? NULL : malloc(size);
    if (!labels)
        return NULL;
    Label *items = (Label *)(labels + 1);
    char *next = (char *)(items + count);
    *labels = (Labels){.pairs = {items, count}, .text = next, .text_length = text.length};
    next = mempcpy(next, buffer_string(&text), text.length + 1);
    memcpy(next, buffer_string(&strings), strings.length);
    FOR_EACH (pair, labels->pairs) {
        pair->name = next;
        pair->value = pair->name + strlen(pair->name) + 1;
        next = strchr(pair->value, '\0') + 1;
    }
    return labels;
}

Labels *labels_new(LabelList pairs) {
    return make(pairs, text_add_utf8);
}

Labels *labels_of_utf8(LabelList pairs) {
    return make(pairs, buffer_add_text);
}

const char *labels_value(const Labels *labels, const char *name) {
    FOR_EACH (pair, labels->pairs)
        if (strcmp(pair->name, name) == 0)
            return label_unless_empty(pair->value);
    return NULL;
}
