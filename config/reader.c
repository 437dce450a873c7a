// Walks a YAML document along a schema, and words its errors.
#include "base/nearest.h"
#include "base/text.h"
#include "config/schema.h"

enum { MAX_NODES = 100000, MAX_TEXT_BYTES = 4 << 20, MAX_DEPTH = 32, MAX_ANCHORS = 1000 };

const char *reader_origin(YamlReader *reader, const yaml_node_t *node) {
    return arena_printf(reader->arena, "%s:%zu:%zu", reader->file, node->start_mark.line + 1,
                        node->start_mark.column + 1);
}

int reader_node(YamlReader *reader, int index, const yaml_node_t **node) {
    *node = yaml_document_get_node(&reader->document, index);
    reader->text_bytes += (*node)->type == YAML_SCALAR_NODE ? (*node)->data.scalar.length : 0;
    if (++reader->nodes > MAX_NODES || reader->text_bytes > MAX_TEXT_BYTES)
        return READER_FAIL(reader, *node,
                           "more than %d values or 4 MiB once aliases are expanded; use fewer",
                           MAX_NODES);
    return 0;
}

bool reader_is_null(const yaml_node_t *node) {
    static const char *const nulls[] = {"", "~", "null", NULL};
    return node->type == YAML_SCALAR_NODE && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           text_index((const char *)node->data.scalar.value, nulls) >= 0;
}

int reader_word(YamlReader *reader, const char *key, const yaml_node_t *node, Word *word) {
    if (node->type != YAML_SCALAR_NODE)
        return READER_FAIL(reader, node, "'%s' takes a single value here, not a %s", key,
                           node->type == YAML_MAPPING_NODE ? "mapping" : "list");
    const char *text = (const char *)node->data.scalar.value;
    if (strlen(text) != node->data.scalar.length)
        return READER_FAIL(reader, node, "'%s' holds a NUL character; remove it", key);
    text += strspn(text, " \t\n");
    size_t length = strlen(text);
    while (length > 0 && strchr(" \t\n", text[length - 1]))
        length--;
    *word = (Word){arena_text(reader->arena, text, length), reader_origin(reader, node)};
    return 0;
}

int reader_scalar(YamlReader *reader, const Field *field, const yaml_node_t *node, void *value) {
    Word word;
    TRY(reader_word(reader, field->key, node, &word));
    return field->type->parse(reader, field, word, value);
}

int reader_each(YamlReader *reader, const Field *field, const yaml_node_t *node, ItemReader *read,
                void *value) {
    if (node->type != YAML_SEQUENCE_NODE)
        return read(reader, field, node, value);
    for (const yaml_node_item_t *item = node->data.sequence.items.start;
         item < node->data.sequence.items.top; item++) {
        const yaml_node_t *child = NULL;
        TRY(reader_node(reader, *item, &child));
        if (!reader_is_null(child))
            TRY(read(reader, field, child, value));
        else if (!reader->skips_empty_values)
            return READER_FAIL(reader, child, "an empty item in a list; give a value or remove it");
    }
    return 0;
}

static const char *foreign_advice(const char *key) {
    static const char *const cadvisor[] = {"core", "custom_events", NULL};
    static const char *const prometheus[] = {"global", "scrape_configs", "rule_files", NULL};
    static const char *const web[] = {"tls_server_config", "http_server_config", "basic_auth_users",
                                      "rate_limit", NULL};
    if (text_index(key, cadvisor) >= 0)
        return "This looks like cAdvisor's perf config. Write its core events as 'events: "
               "[instructions, [cycles, cache-misses]]', its uncore events as 'collectors: "
               "{uncore: {events: [uncore_imc/cas_count_read]}}', and a custom event among them as "
               "'{event: cpu/config=0x5304a3/, name: NAME}'; see docs/migrating.md";
    if (text_index(key, prometheus) >= 0)
        return "This looks like Prometheus's own config; the exporter needs none of it";
    if (text_index(key, web) >= 0)
        return "It belongs at the top level of the file that --web.config.file names";
    if (text_equal(key, "collectors") || text_equal(key, "presets") || text_equal(key, "samplers"))
        return "It belongs at the top level of the file that --config.file names";
    return NULL;
}

// Lists the mappings that have the key. `path` leads to `fields`, and is NULL at the top.
static void list_places(Arena *arena, const Field *fields, const char *path, const char *key,
                        Buffer *places) {
    for (; fields->key; fields++) {
        if (text_equal(fields->key, key)) {
            buffer_add_text(places, places->length > 0 ? " or " : "");
            buffer_add_text(places,
                            path ? arena_printf(arena, "under '%s'", path) : "at the top level");
        }
        if (fields->type == &type_mapping || fields->type == &type_samplers)
            list_places(arena, fields->fields,
                        path ? arena_printf(arena, "%s.%s", path, fields->key) : fields->key, key,
                        places);
    }
}

static void list_keys(const Field *fields, Buffer *keys) {
    for (; fields->key; fields++)
        buffer_add_item(keys, fields->key);
}

// The key may be mistyped, misplaced, or from another program's file.
static int fail_unknown_key(YamlReader *reader, const Field *fields, Word key) {
    CLEANUP(buffer_free) Buffer places = {0};
    list_places(reader->arena, reader->fields, NULL, key.text, &places);
    const char *advice = foreign_advice(key.text);
    if (advice && places.length == 0)
        return WORD_FAIL(reader, key, "unknown key '%s'. %s", key.text, advice);

    CLEANUP(buffer_free) Buffer keys = {0};
    list_keys(fields, &keys);
    Nearest nearest = {.typed = key.text};
    for (; fields->key; fields++)
        nearest_offer(&nearest, fields->key);
    const char *move = "";
    if (places.length > 0)
        move =
            arena_printf(reader->arena, " %s belongs %s.",
                         nearest_is_close(nearest) ? "If not, it" : "It", buffer_string(&places));
    return WORD_FAIL(reader, key, "unknown key '%s'%s%s The keys here are: %s", key.text,
                     nearest_guess(nearest).text, move, buffer_string(&keys));
}

// One mapping, and those that it takes in by YAML's merge key.
typedef struct {
    const Field *fields;
    char *base;
    uint64_t taken; // a bit for each field that has its value; the first mapping to give one wins
    int depth;
} Merge;

static int read_pair(YamlReader *reader, const Merge *merge, const yaml_node_t *key_node,
                     const yaml_node_t *value, uint64_t *seen) {
    Word key;
    TRY(reader_word(reader, "a key", key_node, &key));
    const Field *field = merge->fields;
    while (field->key && !text_equal(field->key, key.text))
        field++;
    if (!field->key)
        return fail_unknown_key(reader, merge->fields, key);
    uint64_t bit = UINT64_C(1) << (field - merge->fields);
    if (*seen & bit)
        return READER_FAIL(reader, key_node, "'%s' is given twice; keep one", key.text);
    *seen |= bit;
    if (merge->taken & bit)
        return 0;
    if (reader_is_null(value) && (field->type->is_heading || reader->skips_empty_values))
        return 0;
    // Taken for absent, an empty `process` or `filter` would silently measure everything.
    if (reader_is_null(value))
        return READER_FAIL(reader, key_node, "'%s' is empty; give a value or remove it", key.text);
    char *base = field->is_in_root ? reader->root : field->base ?: merge->base;
    ItemReader *read = field->type->read ?: reader_scalar;
    if (field->type->is_list)
        return reader_each(reader, field, value, read, base + field->offset);
    return read(reader, field, value, base + field->offset);
}

static int merge_mapping(YamlReader *reader, UNUSED const Field *field, const yaml_node_t *node,
                         void *data) {
    Merge *merge = data;
    if (node->type != YAML_MAPPING_NODE) {
        CLEANUP(buffer_free) Buffer keys = {0};
        list_keys(merge->fields, &keys);
        return READER_FAIL(reader, node,
                           "expected 'key: value' pairs, with a space after the colon. The keys "
                           "here are: %s",
                           buffer_string(&keys));
    }
    if (++merge->depth > MAX_DEPTH)
        return READER_FAIL(reader, node, "more than %d mappings are merged; use fewer", MAX_DEPTH);
    uint64_t seen = 0;
    const yaml_node_t *merged = NULL;
    for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         pair < node->data.mapping.pairs.top; pair++) {
        const yaml_node_t *key = NULL;
        const yaml_node_t *value = NULL;
        TRY(reader_node(reader, pair->key, &key));
        TRY(reader_node(reader, pair->value, &value));
        if (!merged && key->type == YAML_SCALAR_NODE &&
            text_equal((const char *)key->data.scalar.value, "<<"))
            merged = value;
        else
            TRY(read_pair(reader, merge, key, value, &seen));
    }
    merge->taken |= seen;
    return merged ? reader_each(reader, NULL, merged, merge_mapping, merge) : 0;
}

int reader_mapping(YamlReader *reader, const Field *fields, const yaml_node_t *node, void *base) {
    return merge_mapping(reader, NULL, node, &(Merge){.fields = fields, .base = base});
}

static yaml_mark_t position_of(const char *yaml, size_t offset) {
    yaml_mark_t position = {.index = offset, .line = 1, .column = 1};
    for (size_t i = 0; i < offset; i++) {
        position.column++;
        if (yaml[i] == '\n') {
            position.line++;
            position.column = 1;
        }
    }
    return position;
}

static int fail_encoding(YamlReader *reader, const yaml_parser_t *parser, const char *yaml) {
    yaml_mark_t position = position_of(yaml, parser->problem_offset);
    return FAIL(reader->error, -EINVAL, "%s:%zu:%zu: %s; save the file as UTF-8", reader->file,
                position.line, position.column, parser->problem);
}

static int fail_syntax(YamlReader *reader, const yaml_parser_t *parser, const char *yaml) {
    if (parser->error == YAML_MEMORY_ERROR || !parser->problem)
        return FAIL_NO_MEMORY(reader->error);
    if (parser->error == YAML_READER_ERROR)
        return fail_encoding(reader, parser, yaml);
    bool at_tab = parser->buffer.pointer < parser->buffer.last && *parser->buffer.pointer == '\t';
    return FAIL(reader->error, -EINVAL, "%s:%zu:%zu: not valid YAML: %s%s%s; %s", reader->file,
                parser->problem_mark.line + 1, parser->problem_mark.column + 1, parser->problem,
                parser->context ? " " : "", parser->context ? parser->context : "",
                at_tab ? "indent with spaces, not tabs"
                       : "check the indentation, and quote values that hold any of {}[]*&:#");
}

// Reads the next document; 1 if there was one.
static int read_document(YamlReader *reader, bool *has_content) {
    const yaml_node_t *root = yaml_document_get_root_node(&reader->document);
    if (!root || reader_is_null(root))
        return root != NULL;
    if (*has_content)
        return READER_FAIL(reader, root, "a second YAML document; remove the '---' before it");
    *has_content = true;
    TRY(reader_mapping(reader, reader->fields, root, reader->root));
    return 1;
}

// Text pasted from a web page or a chat brings characters that YAML's own errors don't explain.
static void explain_pasting(const char *yaml, size_t length, Error *error) {
    static const char *const marks[][2] = {{"\u00a0", "a no-break space; type a plain one"},
                                           {"\u201c", "curly quotes; type plain ones"},
                                           {"\u2018", "curly quotes; type plain ones"},
                                           {"```", "a Markdown fence; remove it"}};
    for (size_t i = 0; i < ARRAY_SIZE(marks); i++) {
        const char *found = memmem(yaml, length, marks[i][0], strlen(marks[i][0]));
        if (!found)
            continue;
        error_format(error, "%s. Line %zu has %s", error->message,
                     position_of(yaml, (size_t)(found - yaml)).line, marks[i][1]);
        return;
    }
}

static bool opens_level(yaml_token_type_t type) {
    return type == YAML_BLOCK_SEQUENCE_START_TOKEN || type == YAML_BLOCK_MAPPING_START_TOKEN ||
           type == YAML_FLOW_SEQUENCE_START_TOKEN || type == YAML_FLOW_MAPPING_START_TOKEN;
}

static bool closes_level(yaml_token_type_t type) {
    return type == YAML_BLOCK_END_TOKEN || type == YAML_FLOW_SEQUENCE_END_TOKEN ||
           type == YAML_FLOW_MAPPING_END_TOKEN;
}

static int fail_too_many(YamlReader *reader, yaml_mark_t mark, int limit, const char *what) {
    return FAIL(reader->error, -EINVAL, "%s:%zu:%zu: more than %d %s; use fewer", reader->file,
                mark.line + 1, mark.column + 1, limit, what);
}

// libyaml's time grows with the square of the depth and of the anchors, so they are counted first.
static int check_shape(YamlReader *reader, const char *yaml, size_t length) {
    CLEANUP(yaml_parser_delete) yaml_parser_t parser = {0};
    if (!yaml_parser_initialize(&parser))
        return FAIL_NO_MEMORY(reader->error);
    yaml_parser_set_input_string(&parser, (const unsigned char *)yaml, length);
    int depth = 0;
    int anchors = 0;
    for (yaml_token_t token; yaml_parser_scan(&parser, &token) && token.type != YAML_NO_TOKEN;) {
        yaml_token_type_t type = token.type;
        yaml_mark_t mark = token.start_mark;
        yaml_token_delete(&token);
        if (opens_level(type))
            depth++;
        else if (closes_level(type) && depth > 0)
            depth--;
        else if (type == YAML_ANCHOR_TOKEN || type == YAML_TAG_DIRECTIVE_TOKEN)
            anchors++;
        if (depth > MAX_DEPTH)
            return fail_too_many(reader, mark, MAX_DEPTH, "levels of nesting");
        if (anchors > MAX_ANCHORS)
            return fail_too_many(reader, mark, MAX_ANCHORS, "anchors");
    }
    return 0;
}

int reader_load(YamlReader *reader, const char *yaml, size_t length, const Field *fields,
                void *base) {
    reader->root = base;
    reader->fields = fields;
    TRY(check_shape(reader, yaml, length));
    CLEANUP(yaml_parser_delete) yaml_parser_t parser = {0};
    if (!yaml_parser_initialize(&parser))
        return FAIL_NO_MEMORY(reader->error);
    yaml_parser_set_input_string(&parser, (const unsigned char *)yaml, length);

    bool has_content = false;
    int result = 1;
    while (result > 0) {
        if (!yaml_parser_load(&parser, &reader->document)) {
            result = fail_syntax(reader, &parser, yaml);
            break;
        }
        result = read_document(reader, &has_content);
        yaml_document_delete(&reader->document);
    }
    if (result < 0)
        explain_pasting(yaml, length, reader->error);
    return reader->arena->failed ? FAIL_NO_MEMORY(reader->error) : result;
}
