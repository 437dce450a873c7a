// Describes a YAML mapping as a table of fields, which drives both reading and printing.
#pragma once

#include <yaml.h>

#include "config/values.h"

typedef struct {
    Arena *arena;
    const char *file;
    yaml_document_t document;
    size_t nodes;            // read so far, which bounds what aliases can expand to
    size_t text_bytes;       // likewise
    bool skips_empty_values; // as Go does, for a file that its programs read too
    Error *error;
    char *root;                 // the struct of the whole document
    const struct Field *fields; // of that struct
} YamlReader;

typedef struct {
    yaml_emitter_t emitter;
    bool failed;
    const char *root;
} Printer;

typedef struct Field Field;

typedef int ItemReader(YamlReader *reader, const Field *field, const yaml_node_t *node,
                       void *value);

typedef struct {
    int (*parse)(YamlReader *reader, const Field *field, Word word, void *value); // a scalar
    ItemReader *read; // any node; without it, the value must be a scalar
    bool is_list;     // then each item is parsed or read by itself, into the same value
    // Prints the key and the value, or nothing for a value that was not given.
    void (*print)(Printer *printer, const Field *field, const void *value);
    // It only heads other entries, which may all be commented out. Any other key needs a value.
    bool is_heading;
} FieldType;

// Tables end with an entry without a key.
struct Field {
    const char *key;
    const FieldType *type;
    size_t offset;
    bool is_in_root; // the offset is into the whole document's struct, not its mapping's
    char *base;      // or into this struct, unless it is NULL
    union {
        const Field *fields;        // of a mapping
        const char *const *choices; // of a choice, in the order of its enum
        uint64_t max;               // of a count
    };
};

#define FIELD(name, kind, owner, member, ...)                                                      \
    { .key = (name), .type = &(kind), .offset = offsetof(owner, member), __VA_ARGS__ }

// For a struct with an EventSelection called `selection`.
#define SELECTION_FIELDS(owner)                                                                    \
    FIELD("presets", type_words, owner, selection.presets),                                        \
        FIELD("events", type_entries, owner, selection.events)

extern const FieldType type_mapping;
extern const FieldType type_bool;
extern const FieldType type_flag;          // a bool that is printed only if it is true
extern const FieldType type_choice;        // an enum
extern const FieldType type_count;         // uint64_t, from 1 up
extern const FieldType type_number;        // uint64_t, from 0 up
extern const FieldType type_size;          // uint64_t bytes, from 1 up
extern const FieldType type_bounds;        // Bounds
extern const FieldType type_duration;      // uint64_t nanoseconds
extern const FieldType type_cpus;          // CpuSet
extern const FieldType type_excluded_cpus; // the same, but it may be empty
extern const FieldType type_word;          // Word
extern const FieldType type_keyword;       // Word, one of the choices
extern const FieldType type_regex;         // Word
extern const FieldType type_optional;      // a mapping of Words, printed only if one is given
extern const FieldType type_words;         // WordList
extern const FieldType type_entries;       // EntryList
extern const FieldType type_top_entries;   // the same, where none are inherited
extern const FieldType type_samplers;      // SamplerList
extern const FieldType type_targets;       // TargetList

// reader.c
#define WORD_FAIL(reader, word, format, ...)                                                       \
    FAIL((reader)->error, -EINVAL, "%s: " format, (word).origin, ##__VA_ARGS__)
#define READER_FAIL(reader, node, format, ...)                                                     \
    FAIL((reader)->error, -EINVAL, "%s: " format, reader_origin(reader, node), ##__VA_ARGS__)

int reader_load(YamlReader *reader, const char *yaml, size_t length, const Field *fields,
                void *base);
int reader_node(YamlReader *reader, int index, const yaml_node_t **node);
const char *reader_origin(YamlReader *reader, const yaml_node_t *node);
bool reader_is_null(const yaml_node_t *node);
int reader_word(YamlReader *reader, const char *key, const yaml_node_t *node, Word *word);
ItemReader reader_scalar; // with the `parse` of the field's type
int reader_mapping(YamlReader *reader, const Field *fields, const yaml_node_t *node, void *base);
// Reads each item of a sequence; anything else counts as a sequence of one.
int reader_each(YamlReader *reader, const Field *field, const yaml_node_t *node, ItemReader *read,
                void *value);

// samplers.c
extern const Field sampler_fields[];

// printer.c
int printer_dump(const Field *fields, const void *base, Buffer *out);
void printer_scalar(Printer *printer, const char *text);
void printer_pair(Printer *printer, const char *key, const char *value);
void printer_word(Printer *printer, const Field *field, const void *value);
void printer_mapping(Printer *printer, const Field *fields, const void *base);
void printer_begin_list(Printer *printer, const char *key, bool on_one_line);
void printer_end_list(Printer *printer);
