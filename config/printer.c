// Writes a struct as YAML along a schema. libyaml decides what needs quotes.
#include "base/text.h"
#include "config/schema.h"

static void emit(Printer *printer, int initialized, yaml_event_t *event) {
    if (initialized && printer->failed)
        yaml_event_delete(event);
    else if (!initialized || !yaml_emitter_emit(&printer->emitter, event))
        printer->failed = true;
}

#define EMIT(printer, kind, ...)                                                                   \
    do {                                                                                           \
        yaml_event_t event_;                                                                       \
        emit(printer, yaml_##kind##_event_initialize(&event_, ##__VA_ARGS__), &event_);            \
    } while (0)

void printer_scalar(Printer *printer, const char *text) {
    bool may_be_plain = text[0] && strcasecmp(text, "null") != 0 && !text_equal(text, "~");
    EMIT(printer, scalar, NULL, NULL, (const yaml_char_t *)text, -1, may_be_plain, 1,
         YAML_ANY_SCALAR_STYLE);
}

void printer_pair(Printer *printer, const char *key, const char *value) {
    printer_scalar(printer, key);
    printer_scalar(printer, value);
}

void printer_word(Printer *printer, const Field *field, const void *value) {
    const Word *word = value;
    if (word->text)
        printer_pair(printer, field->key, word->text);
}

void printer_mapping(Printer *printer, const Field *fields, const void *base) {
    EMIT(printer, mapping_start, NULL, NULL, 1, YAML_BLOCK_MAPPING_STYLE);
    for (const Field *field = fields; field->key; field++) {
        const char *start = field->is_in_root ? printer->root : field->base ?: base;
        field->type->print(printer, field, start + field->offset);
    }
    EMIT(printer, mapping_end);
}

void printer_begin_list(Printer *printer, const char *key, bool on_one_line) {
    if (key)
        printer_scalar(printer, key);
    EMIT(printer, sequence_start, NULL, NULL, 1,
         on_one_line ? YAML_FLOW_SEQUENCE_STYLE : YAML_BLOCK_SEQUENCE_STYLE);
}

void printer_end_list(Printer *printer) {
    EMIT(printer, sequence_end);
}

static int write_to_buffer(void *out, unsigned char *bytes, size_t size) {
    buffer_add(out, bytes, size);
    return 1;
}

int printer_dump(const Field *fields, const void *base, Buffer *out) {
    Printer printer = {.root = base};
    if (!yaml_emitter_initialize(&printer.emitter))
        return -ENOMEM;
    yaml_emitter_set_output(&printer.emitter, write_to_buffer, out);
    yaml_emitter_set_unicode(&printer.emitter, 1);
    yaml_emitter_set_width(&printer.emitter, -1);
    EMIT(&printer, stream_start, YAML_UTF8_ENCODING);
    EMIT(&printer, document_start, NULL, NULL, NULL, 1);
    printer_mapping(&printer, fields, base);
    EMIT(&printer, document_end, 1);
    EMIT(&printer, stream_end);
    yaml_emitter_delete(&printer.emitter);
    return printer.failed || out->failed ? -ENOMEM : 0;
}
