#include "collectors/linux/events/parse.h"

#include <ctype.h>
#include <linux/hw_breakpoint.h>

#include "base/nearest.h"
#include "base/regex.h"
#include "base/table.h"
#include "base/text.h"
#include "collectors/linux/events/generic.h"
#include "collectors/linux/events/names.h"
#include "collectors/linux/events/preset_table.h"
#include "collectors/linux/events/probe_point.h"
#include "collectors/linux/events/tables.h"
#include "collectors/linux/events/terms.h"
#include "collectors/linux/events/tracepoint.h"
#include "collectors/linux/events/vendor.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.:=*?[]!"

// The letters after an event, as in cycles:uk. The ambiguous ones also occur in libpfm4's names,
// as in L2_LINES_IN:S, where they are no modifiers.
#define UNAMBIGUOUS_MODIFIERS "ukhGHDp"
#define MODIFIER_LETTERS UNAMBIGUOUS_MODIFIERS "IPeWSbX"
#define MODIFIER_ADVICE "the modifiers are u, k, h, G, H, I, D, e, p, P, W, S, b and X"

typedef struct {
    Arena *arena;
    const Catalog *catalog;
    Event event;
    Terms terms; // between the slashes, if it has any
    const char *modifiers;
    const char *given_name; // by the term name=
    Error *error;
} Parser;

#define MISTAKE(parser, format, ...)                                                               \
    FAIL((parser)->error, -EINVAL, "%s: " format, (parser)->event.origin, ##__VA_ARGS__)

// Leaves the event with a reason, worded to stand by itself in the log.
#define LACKING(parser, problem, format, ...)                                                      \
    event_set_problem(                                                                             \
        (parser)->arena, &(parser)->event, problem,                                                \
        arena_printf((parser)->arena, "%s: " format, (parser)->event.text, ##__VA_ARGS__))

// The length of the text without its trailing :sections of these letters.
static size_t modifiers_start(const char *text, const char *letters) {
    size_t start = strlen(text);
    for (size_t i = start; i > 0 && (text[i - 1] == ':' || strchr(letters, text[i - 1])); i--)
        if (text[i - 1] == ':')
            start = i - 1;
    return start;
}

// Naming one of a set of modes excludes the others. S, b and X only steer perf itself.
static void set_flags(const char *letters, PerfSpec *spec) {
    struct perf_event_attr *attr = &spec->attr;
    if (strpbrk(letters, "ukh")) {
        attr->exclude_user = !strchr(letters, 'u');
        attr->exclude_kernel = !strchr(letters, 'k');
        attr->exclude_hv = !strchr(letters, 'h');
    }
    if (strpbrk(letters, "GH")) {
        attr->exclude_guest = !strchr(letters, 'G');
        attr->exclude_host = !strchr(letters, 'H');
    }
    attr->pinned = strchr(letters, 'D') != NULL;
    attr->exclusive = strchr(letters, 'e') != NULL;
    attr->exclude_idle = strchr(letters, 'I') != NULL;
    spec->is_most_precise = strchr(letters, 'P') != NULL;
    unsigned precision = 0;
    for (; *letters; letters++)
        if (*letters == 'p')
            precision++;
    attr->precise_ip = MIN(precision, 3) & 3;
}

// Sets the flags in each encoding, and extends the event's stem. Colons among them are skipped.
static void modifiers_apply(Arena *arena, const char *letters, Event *event) {
    // In the order of the letters.
    static const char *const suffixes[sizeof MODIFIER_LETTERS - 1] = {
        "_user", "_kernel", "_hypervisor", "_guest", "_host", "", "", "_non_idle"};
    event->modifiers = "";
    for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++) {
        if (!strchr(letters, MODIFIER_LETTERS[i]))
            continue;
        event->stem = arena_printf(arena, "%s%s", event->stem, suffixes[i] ?: "");
        event->modifiers = arena_printf(arena, "%s%c", event->modifiers, MODIFIER_LETTERS[i]);
    }
    FOR_EACH (encoding, event->encodings)
        set_flags(letters, &encoding->spec);
}

static void add_encoding(Parser *parser, Encoding encoding) {
    event_add_encoding(parser->arena, parser->catalog, &parser->event, encoding);
}

static uint32_t breakpoint_type(const char *access) {
    return (strchr(access, 'r') ? HW_BREAKPOINT_R : 0) |
           (strchr(access, 'w') ? HW_BREAKPOINT_W : 0) |
           (strchr(access, 'x') ? HW_BREAKPOINT_X : 0);
}

// mem:ADDRESS[/LENGTH][:ACCESS]
static int parse_breakpoint(Parser *parser, const char *text) {
    size_t address_end = strcspn(text, "/:");
    size_t length_end = strcspn(text, ":");
    const char *access = text[length_end] ? text + length_end + 1 : "rw";
    uint32_t type = breakpoint_type(access);
    uint64_t address = 0;
    uint64_t length = type == HW_BREAKPOINT_X ? sizeof(long) : HW_BREAKPOINT_LEN_4;
    const char *length_text = text + address_end + 1;
    if (text_to_u64(arena_text(parser->arena, text, address_end), &address) < 0 ||
        (address_end < length_end &&
         text_to_u64(arena_text(parser->arena, length_text, length_end - address_end - 1),
                     &length) < 0) ||
        length < 1 || length > 8 || access[strspn(access, "rwx")] || type == 0 ||
        type > HW_BREAKPOINT_X)
        return MISTAKE(parser,
                       "bad breakpoint '%s'; write mem:ADDRESS[/LENGTH][:ACCESS], with a length of "
                       "1 to 8 and the access r, w, rw or x",
                       parser->event.text);
    add_encoding(parser, (Encoding){.spec.attr = {.type = PERF_TYPE_BREAKPOINT,
                                                  .bp_type = type,
                                                  .bp_addr = address,
                                                  .bp_len = length}});
    return 0;
}

// A sum over instances must have them all, whereas each kind of core stands for itself.
static void encode_on_pmus(Parser *parser, const char *pmu_name, Terms terms) {
    Error first = {""};
    int problem = 0;
    bool is_incomplete = false;
    FOR_EACH (pmu, parser->catalog->pmus) {
        Error error;
        int result = pmu_is_called(pmu, pmu_name) ? terms_encode(parser->arena, parser->catalog,
                                                                 pmu, terms, &parser->event, &error)
                                                  : 0;
        is_incomplete |= result == -EINVAL && pmu->kind == PMU_UNCORE;
        if (result < 0 && problem != -EINVAL) {
            problem = result;
            first = error;
        }
    }
    if (problem && (is_incomplete || parser->event.encodings.count == 0))
        LACKING(parser, problem, "%s", first.message);
    else if (parser->event.encodings.count == 0)
        LACKING(parser, -ENOENT, "this host has no PMU '%s'; see 'perf_event_exporter list'",
                pmu_name);
}

// With the terms that follow the name, as in uops_issued.any/cmask=1/.
static void encode_name(Parser *parser, const char *pmu_name, const char *name) {
    Terms terms = {0};
    ARENA_APPEND(parser->arena, terms, (Term){.key = name});
    FOR_EACH (term, parser->terms)
        ARENA_APPEND(parser->arena, terms, *term);
    encode_on_pmus(parser, pmu_name, terms);
}

static bool find_generic(Parser *parser, const char *name) {
    Encoding encoding = {0};
    if (!generic_find(parser->arena, name, &parser->event, &encoding))
        return false;
    add_encoding(parser, encoding);
    return true;
}

static bool find_alias(Parser *parser, const char *name) {
    FOR_EACH (pmu, parser->catalog->pmus) {
        const char *alias = pmu_find_name(&pmu->events, name);
        if (alias) {
            // Each kind of core that has it, or each instance of the first other PMU that does.
            encode_name(parser, pmu->kind == PMU_CORE ? "*" : pmu->family, alias);
            return true;
        }
    }
    return false;
}

// libpfm4 writes EVENT:UMASK for perf's event.umask, and has some of them wrong.
static bool find_table_name(Parser *parser, const char *name) {
    char *dotted = (char *)arena_printf(parser->arena, "%s", name);
    TableEvents listed = tables_find(parser->arena, parser->catalog, name);
    if (listed.count == 0 && strchr(dotted, ':')) {
        *strchr(dotted, ':') = '.';
        listed = tables_find(parser->arena, parser->catalog, dotted);
    }
    if (listed.count == 0)
        return false;
    FOR_EACH (pmu, parser->catalog->pmus)
        if (!parser->event.problem && tables_pick(parser->catalog, listed, pmu))
            encode_name(parser, pmu->name, dotted);
    if (parser->event.problem || parser->event.encodings.count > 0)
        return true;
    if (text_after(listed.items[0].pmu, "cpu") && parser->catalog->core_pmu_count == 0)
        LACKING(parser, -ENOENT, "%s", NO_PMU_REASON);
    else
        LACKING(parser, -ENOENT,
                "it is counted by the PMU %s, which this host lacks; VMs have no uncore PMUs, and "
                "elsewhere the module intel_uncore or amd_uncore may have to be loaded",
                listed.items[0].pmu);
    return true;
}

static bool find_vendor_name(Parser *parser, const char *name) {
    Encoding encoding = {0};
    if (!vendor_find(name, &encoding.spec.attr))
        return false;
    encoding.pmu = catalog_pmu_of_type(parser->catalog, encoding.spec.attr.type);
    encoding.kind = encoding.pmu ? encoding.pmu->kind : PMU_CORE;
    add_encoding(parser, encoding);
    return true;
}

void event_each_name(const Catalog *catalog, NameVisitor *visit, void *data) {
    generic_each_name(visit, data);
    FOR_EACH (pmu, catalog->pmus)
        FOR_EACH (name, pmu->events.in_order)
            visit(pmu->name, *name, data);
    tables_each_name(catalog, visit, data);
    vendor_each_name(visit, data);
    tracepoint_each_name(catalog, visit, data);
}

// libpfm4's EVENT:UMASK has the same form, but is mostly written in capitals.
static bool names_a_tracepoint(Arena *arena, const char *name) {
    const char *colon = strchr(name, ':');
    if (!colon || colon != strrchr(name, ':') || strchr(name, '.') || isupper((unsigned char)*name))
        return false;
    return !tables_know(arena,
                        arena_printf(arena, "%.*s.%s", (int)(colon - name), name, colon + 1));
}

static void visit_nearest(UNUSED const char *pmu, const char *name, void *nearest) {
    nearest_offer(nearest, name);
}

// Two parts make a tracepoint or a vendor's name, which another host may well have.
static int explain_unknown(Parser *parser, const char *name) {
    const Catalog *catalog = parser->catalog;
    const char *head = arena_text(parser->arena, name, strcspn(name, ":"));
    if (name[strlen(head)] && generic_find(parser->arena, head, &(Event){0}, &(Encoding){0}))
        return MISTAKE(parser, "unknown modifier in '%s'; " MODIFIER_ADVICE, parser->event.text);
    Nearest nearest = {.typed = name};
    event_each_name(catalog, visit_nearest, &nearest);
    bool is_well_formed =
        name[0] && !name[strspn(name, NAME_CHARACTERS)] && !strchr(":.", name[0]) &&
        (strpbrk(name, ":.") || presets_know_alias(name) || tables_know(parser->arena, name));
    if (!is_well_formed && presets_find(name))
        return MISTAKE(parser, "'%s' is a preset, not an event; list it under 'presets'", name);
    if (!is_well_formed)
        return MISTAKE(parser, "unknown event '%s'%s See 'perf_event_exporter list'", name,
                       nearest_guess(nearest).text);
    parser->event.is_missing_tracepoint = names_a_tracepoint(parser->arena, name);
    if (strchr(name, ':') && catalog->tracefs_error && !(name[0] >= 'A' && name[0] <= 'Z'))
        event_set_problem(parser->arena, &parser->event,
                          catalog->tracefs_error == -EACCES ? -EACCES : -ENOENT,
                          catalog->tracefs_problem.message);
    else if (text_after(name, "sched:sched_stat_"))
        LACKING(parser, -ENOENT,
                "this kernel lacks it; all but sched_stat_runtime take a kernel "
                "built with CONFIG_SCHEDSTATS, and 'sysctl -w kernel.sched_schedstats=1'");
    else if (nearest_is_close(nearest))
        LACKING(parser, -ENOENT, "this host has no such event; the nearest is '%s'", nearest.name);
    else
        LACKING(parser, -ENOENT, "this host has no such event; see 'perf_event_exporter list'");
    if (text_after(name, "sched:sched_stat_"))
        parser->event.unit = "seconds";
    return 0;
}

static bool find_name(Parser *parser, const char *name) {
    return find_generic(parser, name) || find_alias(parser, name) ||
           find_table_name(parser, name) || find_vendor_name(parser, name);
}

// Vendors' guides write /PMU/ALIAS/, and cAdvisor PMU/ALIAS.
static const char *with_usual_slashes(Arena *arena, const char *text) {
    if (text[0] == '/')
        text++;
    const char *open = strchr(text, '/');
    if (!open || strchr(open + 1, '/') || !open[1] || strpbrk(open, "=,"))
        return text;
    size_t length = modifiers_start(text, MODIFIER_LETTERS);
    return arena_printf(arena, "%.*s/%s", (int)length, text, text + length);
}

static bool is_pmu(const Catalog *catalog, const char *name) {
    FOR_EACH (pmu, catalog->pmus)
        if (pmu_is_called(pmu, name))
            return true;
    return false;
}

// PMU/TERMS/MODIFIERS, where an event's name may stand for the PMU: cycles/name=x/
static int parse_terms(Parser *parser, const char *written) {
    Arena *arena = parser->arena;
    const char *text = with_usual_slashes(arena, written);
    const char *open = strchr(text, '/');
    const char *close = open ? strchr(open + 1, '/') : NULL;
    if (!close || open == text)
        return MISTAKE(parser, "'%s' is not of the form pmu/term=value,.../", written);
    parser->modifiers = close + 1;
    if (close[1 + strspn(close + 1, MODIFIER_LETTERS ":")])
        return MISTAKE(parser, "unknown modifier in '%s'; " MODIFIER_ADVICE, text);
    const char *head = arena_text(arena, text, (size_t)(open - text));
    Terms terms = terms_split(arena, arena_text(arena, open + 1, (size_t)(close - open - 1)));
    parser->event.stem = event_stem_of(arena, arena_text(arena, text, (size_t)(close - text)));
    size_t other_terms = 0;
    FOR_EACH (term, terms) {
        if (text_equal(term->key, "name") && term->value)
            parser->given_name = event_stem_of(arena, term->value);
        if (!terms_is_ignored(*term))
            other_terms++;
    }
    if (other_terms == 0 && find_generic(parser, head))
        return 0;
    parser->terms = terms;
    bool is_event = !is_pmu(parser->catalog, head) &&
                    (find_alias(parser, head) || find_table_name(parser, head));
    if (!is_event)
        encode_on_pmus(parser, head, terms);
    return 0;
}

static int finish(Parser *parser, Event *event) {
    modifiers_apply(parser->arena, parser->modifiers, event);
    if (event->encodings.count == 0 && !event->reason)
        event_set_problem(parser->arena, event, -EINVAL,
                          "the core PMU's files in sysfs are broken");
    if (!parser->given_name)
        return 0;
    return names_rename(parser->arena, event, (Word){parser->given_name, event->origin},
                        parser->error);
}

// Takes these letters at the end of the text for modifiers, and returns the rest.
static const char *split_modifiers(Parser *parser, const char *text, const char *letters) {
    const char *name = arena_text(parser->arena, text, modifiers_start(text, letters));
    parser->modifiers = text + strlen(name);
    parser->event.stem = event_stem_of(parser->arena, name);
    return name;
}

// The end of a name may look like modifiers, so the longest name that is known wins.
static int parse_name(Parser *parser, const char *text, EventList *events) {
    static const char *const letters[] = {"", UNAMBIGUOUS_MODIFIERS, MODIFIER_LETTERS};
    const char *tried = NULL;
    for (size_t i = 0; i < ARRAY_SIZE(letters); i++) {
        const char *name = split_modifiers(parser, text, letters[i]);
        if (!text_equal(name, tried) &&
            tracepoint_find(parser->arena, parser->catalog, name, &parser->event, events) > 0)
            return 0;
        tried = name;
    }
    const char *longer = split_modifiers(parser, text, UNAMBIGUOUS_MODIFIERS);
    bool is_known = find_name(parser, longer);
    if (!is_known && !text_equal(longer, tried))
        is_known = find_name(parser, split_modifiers(parser, text, MODIFIER_LETTERS));
    if (!is_known)
        TRY(explain_unknown(parser, split_modifiers(parser, text, UNAMBIGUOUS_MODIFIERS)));
    ARENA_APPEND(parser->arena, *events, parser->event);
    return 0;
}

static int parse_any(Parser *parser, const char *text, EventList *events) {
    if (probe_point_is_meant(text)) {
        TRY(probe_point_parse(parser->arena, parser->catalog, &parser->event, parser->error));
        ARENA_APPEND(parser->arena, *events, parser->event);
        return 0;
    }
    const char *breakpoint = text_after(split_modifiers(parser, text, MODIFIER_LETTERS), "mem:");
    parser->event.help = arena_printf(parser->arena, "The perf event %s.", text);
    if (!breakpoint && !strchr(text, '/'))
        return parse_name(parser, text, events);
    TRY(breakpoint ? parse_breakpoint(parser, breakpoint) : parse_terms(parser, text));
    ARENA_APPEND(parser->arena, *events, parser->event);
    return 0;
}

int event_parse(Arena *arena, const Catalog *catalog, Word text, EventList *events, Error *error) {
    Parser parser = {.arena = arena,
                     .catalog = catalog,
                     .event = {.text = text.text, .origin = text.origin},
                     .modifiers = "",
                     .error = error};
    for (const char *c = text.text; *c; c++)
        if (*c < ' ' || *c > '~')
            return MISTAKE(&parser, "'%s' holds a character that no event name has", text.text);
    size_t first = events->count;
    int result = parse_any(&parser, text.text, events);
    for (size_t i = first; result == 0 && i < events->count; i++)
        result = finish(&parser, &events->items[i]);
    return arena->failed ? FAIL_NO_MEMORY(error) : result;
}

// 1 if it does, 0 if not.
static int holds(const Condition *when, const CpuModel *cpu, Error *error) {
    if (when->vendor.text && strcasecmp(when->vendor.text, cpu->vendor) != 0)
        return 0;
    if (!when->model.text)
        return 1;
    CLEANUP(regex_free) Regex *regex = NULL;
    TRY(regex_compile(when->model.text, &regex, error));
    int result = regex_match(regex, cpu->model);
    if (result == -E2BIG)
        return FAIL(error, -EINVAL, "%s: 'model' takes too many steps to match '%s'; simplify it",
                    when->model.origin, cpu->model);
    return result < 0 ? FAIL_NO_MEMORY(error) : result;
}

// The name that an entry with a `when` shares with its alternatives, or NULL.
static const char *alternative_name(const EventEntry *entry) {
    if (!entry->when.vendor.text && !entry->when.model.text)
        return NULL;
    return entry->name.text ?: entry->group.text;
}

int entries_for_host(Arena *arena, const CpuModel *cpu, EntryList entries, EntryList *taken,
                     Error *error) {
    *taken = (EntryList){.given = entries.given};
    CLEANUP(table_free) Table taken_names = {0};
    FOR_EACH (entry, entries) {
        int applies = holds(&entry->when, cpu, error);
        TRY(applies);
        const char *name = alternative_name(entry);
        if (!applies || (name && table_get(&taken_names, name, strlen(name))))
            continue;
        EventEntry copy = *entry;
        TRY(entries_for_host(arena, cpu, entry->members, &copy.members, error));
        if (copy.members.given && copy.members.count == 0)
            continue;
        ARENA_APPEND(arena, *taken, copy);
        if (name && table_put(&taken_names, name, strlen(name), entry) < 0)
            return FAIL_NO_MEMORY(error);
    }
    return 0;
}

static int set_filter(Event *event, Word filter, Error *error) {
    event->filter = filter.text;
    FOR_EACH (encoding, event->encodings) {
        if (encoding->spec.attr.type != PERF_TYPE_TRACEPOINT)
            return FAIL(error, -EINVAL, "%s: only tracepoints take a filter, and '%s' is none",
                        filter.origin, event->text);
        encoding->spec.filter = filter.text;
    }
    return 0;
}

int entry_resolve(Arena *arena, const Catalog *catalog, const EventEntry *entry, EventList *events,
                  Error *error) {
    size_t first = events->count;
    TRY(event_parse(arena, catalog, entry->event, events, error));
    for (size_t i = first; i < events->count; i++) {
        Event *event = &events->items[i];
        if (entry->name.text)
            TRY(names_rename(arena, event, entry->name, error));
        if (entry->filter.text)
            TRY(set_filter(event, entry->filter, error));
        TRY(probe_point_configure(event, entry, error));
        event->help = entry->help.text ?: event->help;
        event->skips_interrupts &= !entry->interrupts;
    }
    return 0;
}
