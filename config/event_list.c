// The `events` list, in each of the forms that people write: perf's own first, then YAML's.
#include "base/text.h"
#include "config/config.h"
#include "config/schema.h"

// Whether the slash at `open` starts PMU/ALIAS, without a closing one. The next slash then belongs
// to another event, which shows in that more than modifiers follow it.
static bool is_left_open(const char *open) {
    const char *end = open + 1 + strcspn(open + 1, "/=,{}");
    const char *next = strchr(end, '/');
    if (*end == '/' || *end == '=')
        return false;
    return !next || strcspn(next + 1, "/=_-") < strcspn(next + 1, ",{}");
}

// The length of the event at `text`. Commas between a PMU's slashes belong to it; the slash of
// mem:ADDRESS/LENGTH has no partner, nor has one at the start, nor have those of a probe's :/path.
static size_t event_length(const char *text, bool *cut_short) {
    bool has_terms = !text_after(text, "mem:") && !text_after(text + strcspn(text, ":/,{}"), ":/");
    bool in_terms = false;
    bool keeps_commas = false;
    size_t length = text[0] == '/';
    for (; text[length] && (keeps_commas || !strchr(",{}", text[length])); length++) {
        if (text[length] == '/' && has_terms) {
            in_terms = !in_terms;
            keeps_commas = in_terms && !is_left_open(text + length);
        }
    }
    *cut_short = in_terms;
    return length;
}

// Whether the text stops between the two slashes of pmu/terms/.
static bool is_cut_short(const char *text) {
    bool cut_short = false;
    bool is_any_cut_short = false;
    while (*(text += strspn(text, ",{} "))) {
        text += event_length(text, &cut_short);
        is_any_cut_short |= cut_short;
    }
    return is_any_cut_short;
}

static const char *take_text(Arena *arena, const char **cursor) {
    bool cut_short = false;
    const char *start = *cursor;
    size_t length = event_length(start, &cut_short);
    *cursor += length;
    while (length > 0 && strchr(" \t\n", start[length - 1]))
        length--;
    return arena_text(arena, start, length);
}

// Takes events up to the next brace or the end.
static void take_events(Arena *arena, const char **cursor, const char *origin, EntryList *entries) {
    while (!strchr("{}", *(*cursor += strspn(*cursor, ", \t\n")))) {
        EventEntry entry = {.event = {take_text(arena, cursor), origin}};
        ARENA_APPEND(arena, *entries, entry);
    }
}

static int take_group(Arena *arena, const char **cursor, const char *origin, EntryList *entries) {
    EventEntry group = {.members.given = true};
    if (*(*cursor)++ != '{')
        return -EINVAL;
    take_events(arena, cursor, origin, &group.members);
    if (*(*cursor)++ != '}' || group.members.count == 0)
        return -EINVAL;
    const char *modifiers = take_text(arena, cursor);
    if (modifiers[0] && modifiers[0] != ':')
        return -EINVAL;
    FOR_EACH (member, group.members)
        member->event.text = arena_printf(arena, "%s%s", member->event.text, modifiers);
    ARENA_APPEND(arena, *entries, group);
    return 0;
}

int event_list_parse(Arena *arena, Word list, EntryList *entries, Error *error) {
    size_t count_before = entries->count;
    const char *cursor = list.text;
    int result = 0;
    while (result == 0 && *cursor) {
        take_events(arena, &cursor, list.origin, entries);
        if (*cursor)
            result = take_group(arena, &cursor, list.origin, entries);
    }
    if (arena->failed)
        return FAIL_NO_MEMORY(error);
    if (result < 0)
        return FAIL(error, result,
                    "%s: bad group in '%s'; write {event,event} or {event,event}:u, not nested",
                    list.origin, list.text);
    if (entries->count == count_before)
        return FAIL(error, -EINVAL, "%s: an empty event; name one, such as cycles", list.origin);
    return 0;
}

static const FieldType type_members;

static const char *const vendors[] = {"intel", "amd", "arm", NULL};

static const Field condition_fields[] = {
    FIELD("vendor", type_keyword, Condition, vendor, .choices = vendors),
    FIELD("model", type_regex, Condition, model),
    {0},
};

static const Field entry_fields[] = {
    FIELD("group", type_word, EventEntry, group),
    FIELD("events", type_members, EventEntry, members),
    FIELD("event", type_word, EventEntry, event),
    FIELD("name", type_word, EventEntry, name),
    FIELD("help", type_word, EventEntry, help),
    FIELD("filter", type_word, EventEntry, filter),
    FIELD("interrupts", type_flag, EventEntry, interrupts),
    FIELD("process", type_word, EventEntry, process),
    FIELD("unsafe", type_flag, EventEntry, is_unsafe),
    FIELD("when", type_optional, EventEntry, when, .fields = condition_fields),
    {0},
};

// A member has no `events` of its own, so an alias can't make a group hold itself.
static const Field *const member_fields = &entry_fields[2]; // from `event` on

typedef struct {
    EntryList *entries;
    bool in_group;
    Word unfinished; // YAML cuts [cpu/event=1,umask=2/] in two at the comma
} ListState;

static int read_item(YamlReader *reader, const Field *field, const yaml_node_t *node, void *value);

static int finish_text(YamlReader *reader, ListState *state) {
    Word text = state->unfinished;
    state->unfinished.text = NULL;
    return text.text ? event_list_parse(reader->arena, text, state->entries, reader->error) : 0;
}

static int add_text(YamlReader *reader, const yaml_node_t *node, ListState *state) {
    Word word;
    TRY(reader_word(reader, "events", node, &word));
    Word *text = &state->unfinished;
    if (text->text)
        text->text = arena_printf(reader->arena, "%s,%s", text->text, word.text);
    else
        *text = word;
    return is_cut_short(text->text) ? 0 : finish_text(reader, state);
}

// perf's {cycles,instructions} is, to YAML, a mapping whose keys have no values.
static bool is_brace_group(YamlReader *reader, const yaml_node_t *node) {
    if (node->type != YAML_MAPPING_NODE || node->data.mapping.style != YAML_FLOW_MAPPING_STYLE)
        return false;
    for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         pair < node->data.mapping.pairs.top; pair++)
        if (!reader_is_null(yaml_document_get_node(&reader->document, pair->value)))
            return false;
    return true;
}

static int add_brace_members(YamlReader *reader, const yaml_node_t *node, ListState *state) {
    for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         pair < node->data.mapping.pairs.top; pair++) {
        const yaml_node_t *key = NULL;
        TRY(reader_node(reader, pair->key, &key));
        TRY(add_text(reader, key, state));
    }
    return 0;
}

static int fail_nested(YamlReader *reader, const yaml_node_t *node) {
    return READER_FAIL(reader, node, "a group can't hold a group; list its events directly");
}

static int read_members(YamlReader *reader, const Field *field, const yaml_node_t *node,
                        void *value) {
    EntryList *members = value;
    ListState state = {.entries = members, .in_group = true};
    members->given = true;
    TRY(is_brace_group(reader, node) ? add_brace_members(reader, node, &state)
                                     : reader_each(reader, field, node, read_item, &state));
    TRY(finish_text(reader, &state));
    FOR_EACH (member, *members)
        if (member->members.given)
            return fail_nested(reader, node);
    if (members->count == 0)
        return READER_FAIL(reader, node, "an empty group; add events or remove it");
    return 0;
}

// Splits the text after `event:`, which may be a group in perf's braces.
static int expand_event(YamlReader *reader, EventEntry *entry) {
    EntryList parsed = {0};
    TRY(event_list_parse(reader->arena, entry->event, &parsed, reader->error));
    if (parsed.count > 1)
        return WORD_FAIL(reader, entry->event,
                         "'event' takes one event, not '%s'; give each its own entry",
                         entry->event.text);
    entry->event = parsed.items[0].event;
    entry->members = parsed.items[0].members;
    return 0;
}

static int read_long_form(YamlReader *reader, const yaml_node_t *node, bool in_group,
                          EventEntry *entry) {
    TRY(reader_mapping(reader, in_group ? member_fields : entry_fields, node, entry));
    bool has_event = entry->event.text;
    if (has_event == entry->members.given)
        return READER_FAIL(reader, node, "an entry needs either 'event' or, as a group, 'events'");
    if (entry->event.text)
        TRY(expand_event(reader, entry));
    if (entry->event.text && entry->group.text)
        return READER_FAIL(reader, node, "'group' names a list of 'events', not one 'event'");
    if (entry->members.given && (entry->name.text || entry->help.text || entry->filter.text))
        return READER_FAIL(
            reader, node,
            "'name', 'help' and 'filter' belong to one event; name a group with 'group'");
    FOR_EACH (member, entry->members)
        member->interrupts |= entry->interrupts;
    if (entry->members.given && (entry->process.text || entry->is_unsafe))
        return READER_FAIL(reader, node, "'process' and 'unsafe' belong to one probe; move them");
    return 0;
}

static int read_item(YamlReader *reader, const Field *field, const yaml_node_t *node, void *value) {
    ListState *state = value;
    if (node->type == YAML_SCALAR_NODE)
        return add_text(reader, node, state);
    TRY(finish_text(reader, state));
    bool is_group = node->type == YAML_SEQUENCE_NODE || is_brace_group(reader, node);
    if (is_group && state->in_group)
        return fail_nested(reader, node);
    EventEntry entry = {0};
    TRY(is_group ? read_members(reader, field, node, &entry.members)
                 : read_long_form(reader, node, state->in_group, &entry));
    ARENA_APPEND(reader->arena, *state->entries, entry);
    return 0;
}

static int read_entries(YamlReader *reader, const Field *field, const yaml_node_t *node,
                        void *value) {
    ListState state = {.entries = value};
    *state.entries = (EntryList){.given = true};
    TRY(reader_each(reader, field, node, read_item, &state));
    return finish_text(reader, &state);
}

static void print_entry(Printer *printer, const EventEntry *entry) {
    if (entry->event.text && !entry->name.text && !entry->help.text && !entry->filter.text &&
        !entry->interrupts && !entry->process.text && !entry->is_unsafe &&
        !entry->when.vendor.text && !entry->when.model.text)
        printer_scalar(printer, entry->event.text);
    else
        printer_mapping(printer, entry_fields, entry);
}

static void print_list(Printer *printer, const Field *field, const void *value) {
    const EntryList *entries = value;
    if (!entries->given)
        return;
    printer_begin_list(printer, field->key, field->type == &type_members);
    FOR_EACH (entry, *entries)
        print_entry(printer, entry);
    printer_end_list(printer);
}

static const FieldType type_members = {.read = read_members, .print = print_list};
const FieldType type_entries = {.read = read_entries, .print = print_list};
const FieldType type_top_entries = {.read = read_entries, .print = print_list, .is_heading = true};
