#include "collectors/linux/events/terms.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/nearest.h"
#include "base/text.h"
#include "collectors/linux/events/generic.h"
#include "collectors/linux/events/tables.h"
#include "collectors/linux/events/vendor.h"

typedef struct {
    Arena *arena;
    const Catalog *catalog;
    const Pmu *pmu;
    Terms written; // by the user, which override an alias's
    Encoding encoding;
    const char *unit;
    Error *error;
} Encoder;

static const char *trimmed(Arena *arena, const char *text, size_t length) {
    size_t skipped = MIN(strspn(text, " \t"), length);
    while (length > skipped && strchr(" \t", text[length - 1]))
        length--;
    return arena_text(arena, text + skipped, length - skipped);
}

Terms terms_split(Arena *arena, const char *text) {
    Terms terms = {0};
    while (*(text += strspn(text, ", \t"))) {
        size_t length = strcspn(text, ",");
        size_t key_length = strcspn(text, ",=");
        Term term = {.key = trimmed(arena, text, key_length)};
        if (key_length < length)
            term.value = trimmed(arena, text + key_length + 1, length - key_length - 1);
        ARENA_APPEND(arena, terms, term);
        text += length;
    }
    return terms;
}

static __u64 *config_word(struct perf_event_attr *attr, const char *name, size_t length) {
    static const char *const names[] = {"config", "config1", "config2"};
    __u64 *const words[] = {&attr->config, &attr->config1, &attr->config2};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (strlen(names[i]) == length && strncasecmp(name, names[i], length) == 0)
            return words[i];
    return NULL;
}

// Sets the bits that a format such as "config:0-7,32-35" names, low to high. -ERANGE if the value
// is too wide, and `bits` then says how wide it may be; -EINVAL if the format is malformed.
static int apply_format(const char *format, uint64_t value, struct perf_event_attr *attr,
                        unsigned *bits) {
    size_t length = strcspn(format, ":");
    __u64 *word = config_word(attr, format, length);
    CpuSet positions; // bit ranges are written like CPU lists
    if (!word || !format[length] || cpuset_parse(format + length + 1, &positions) < 0 ||
        !positions.words[0] || cpuset_next(&positions, 64) >= 0)
        return -EINVAL;
    *bits = (unsigned)cpuset_count(&positions);
    if (*bits < 64 && value >> *bits)
        return -ERANGE;
    *word &= ~positions.words[0];
    FOR_EACH_CPU (position, &positions) {
        *word |= (value & 1) << position;
        value >>= 1;
    }
    return 0;
}

// A bare word may be an alias that another machine's PMU has; a term with a value can't.
static int fail_unknown(const Encoder *encoder, Term term) {
    const Pmu *pmu = encoder->pmu;
    CLEANUP(buffer_free) Buffer allowed = {0};
    FOR_EACH (name, pmu->formats.in_order)
        buffer_add_item(&allowed, *name);
    buffer_add_item(&allowed, "config, config1, config2, name");
    Nearest alias = {.typed = term.key};
    FOR_EACH (name, pmu->events.in_order)
        nearest_offer(&alias, *name);
    if (term.value || !nearest_is_close(alias))
        alias.name[0] = '\0';
    return FAIL(encoder->error, term.value ? -EINVAL : -ENOENT,
                "the PMU %s has no %s '%s'; its terms are %s%s%s", pmu->name,
                term.value ? "term" : "event or term", term.key, buffer_string(&allowed),
                alias.name[0] ? ", and the nearest event is " : "", alias.name);
}

static int apply_field(Encoder *encoder, Term term) {
    const Pmu *pmu = encoder->pmu;
    struct perf_event_attr *attr = &encoder->encoding.spec.attr;
    __u64 *whole_word = config_word(attr, term.key, strlen(term.key));
    const char *name = pmu_find_name(&pmu->formats, term.key);
    if (!whole_word && !name)
        return fail_unknown(encoder, term);
    uint64_t value = 1;
    if (term.value && text_to_u64(term.value, &value) < 0)
        return FAIL(encoder->error, -EINVAL,
                    "the term '%s' takes a decimal or 0x number of up to 64 bits, not '%s'",
                    term.key, term.value);
    if (whole_word) {
        *whole_word = value;
        return 0;
    }
    char format[256] = "";
    unsigned bits = 0;
    file_read_value(format, sizeof format, "%s/format/%s", pmu->directory, name);
    int result = apply_format(format, value, attr, &bits);
    if (result == -ERANGE)
        return FAIL(encoder->error, -EINVAL,
                    "%#" PRIx64 " is too wide for the term '%s' of %s, which has %u bits; the most "
                    "is %#" PRIx64,
                    value, name, pmu->name, bits, UINT64_MAX >> (64 - bits));
    if (result < 0)
        return FAIL(encoder->error, -EINVAL,
                    "can't use the term '%s': %s/format/%s holds '%s', not bits of config, config1 "
                    "or config2 such as config:0-7",
                    name, pmu->directory, name, format);
    return 0;
}

static bool is_written(const Encoder *encoder, const char *key) {
    FOR_EACH (term, encoder->written)
        if (strcasecmp(term->key, key) == 0)
            return true;
    return false;
}

static bool has_flag(const Pmu *pmu, const char *alias, const char *flag) {
    long value = 0;
    return file_read_integer(&value, "%s/events/%s.%s", pmu->directory, alias, flag) == 0 && value;
}

static int apply_scale_and_unit(Encoder *encoder, const char *alias) {
    static const struct {
        const char *written;
        const char *unit;
        double factor;
    } units[] = {
        {"Joules", "joules", 1},  {"mJ", "joules", 1e-3},   {"uJ", "joules", 1e-6},
        {"B", "bytes", 1},        {"Bytes", "bytes", 1},    {"KiB", "bytes", 0x1p10},
        {"MiB", "bytes", 0x1p20}, {"GiB", "bytes", 0x1p30}, {"KB", "bytes", 1e3},
        {"MB", "bytes", 1e6},     {"ns", "seconds", 1e-9},  {"us", "seconds", 1e-6},
        {"ms", "seconds", 1e-3},  {"s", "seconds", 1},
    };
    const char *directory = encoder->pmu->directory;
    char text[128] = "1";
    char *end = NULL;
    int result = file_read_value(text, sizeof text, "%s/events/%s.scale", directory, alias);
    double scale = strtod(text, &end);
    if ((result < 0 && result != -ENOENT) || *end || !(scale > 1e-30 && scale < 1e30))
        return FAIL(encoder->error, -EINVAL, "%s/events/%s.scale is not a positive number",
                    directory, alias);
    text[0] = '\0';
    file_read_value(text, sizeof text, "%s/events/%s.unit", directory, alias);
    for (size_t i = 0; i < ARRAY_SIZE(units); i++) {
        if (strcasecmp(text, units[i].written) == 0) {
            encoder->unit = units[i].unit;
            scale *= units[i].factor;
        }
    }
    encoder->encoding.counts_per_unit = 1 / scale;
    return 0;
}

bool terms_is_ignored(Term term) {
    static const char *const keys[] = {"name", "period", "freq", "metric-id", NULL};
    return term.value && text_index(term.key, keys) >= 0;
}

static int apply_alias(Encoder *encoder, const char *alias) {
    const Pmu *pmu = encoder->pmu;
    char text[1024];
    if (file_read_value(text, sizeof text, "%s/events/%s", pmu->directory, alias) < 0 || !text[0])
        return FAIL(encoder->error, -EINVAL, "%s/events/%s holds no terms such as event=0x3c",
                    pmu->directory, alias);
    Terms terms = terms_split(encoder->arena, text);
    FOR_EACH (term, terms) {
        if (terms_is_ignored(*term) || is_written(encoder, term->key))
            continue;
        if (text_equal(term->value, "?"))
            return FAIL(encoder->error, -EINVAL, "it needs a value for '%s', as in %s/%s,%s=1/",
                        term->key, pmu->family, alias, term->key);
        if (apply_field(encoder, *term) < 0)
            return FAIL(encoder->error, -EINVAL, "in %s/events/%s: %s", pmu->directory, alias,
                        encoder->error->message);
    }
    encoder->encoding.per_package = has_flag(pmu, alias, "per-pkg");
    encoder->encoding.is_snapshot = has_flag(pmu, alias, "snapshot");
    encoder->encoding.needs_slots =
        text_after(alias, "topdown-") && pmu_find_name(&pmu->events, "slots");
    return apply_scale_and_unit(encoder, alias);
}

// The table is right, so a term that doesn't fit is one that this kernel or hypervisor lacks.
static int apply_table_event(Encoder *encoder, const TableEvent *event) {
    Terms terms = terms_split(encoder->arena, event->terms);
    FOR_EACH (term, terms)
        if (!is_written(encoder, term->key) && apply_field(encoder, *term) < 0)
            return FAIL(encoder->error, -ENOENT, "this kernel or hypervisor can't take its %s: %s",
                        event->terms, encoder->error->message);
    if (event->bytes > 0) {
        encoder->unit = "bytes";
        encoder->encoding.counts_per_unit = 1 / event->bytes;
    }
    return 0;
}

// Core PMUs also take the kernel's generic names and those of libpfm4.
static bool apply_core_name(Encoder *encoder, const char *name) {
    Event unused = {0};
    Encoding found = {0};
    bool is_known =
        generic_find(encoder->arena, name, &unused, &found)
            ? found.kind == PMU_CORE
            : vendor_find(name, &found.spec.attr) && found.spec.attr.type == encoder->pmu->type;
    if (is_known)
        encoder->encoding.spec = found.spec;
    return is_known;
}

// Returns 1 if the word names an event, 0 if it may be a flag.
static int apply_word(Encoder *encoder, const char *word) {
    if (pmu_find_name(&encoder->pmu->formats, word))
        return 0;
    const char *alias = pmu_find_name(&encoder->pmu->events, word);
    if (alias)
        return apply_alias(encoder, alias) ?: 1;
    uint64_t raw = 0;
    if (generic_parse_raw(word, &raw)) {
        encoder->encoding.spec.attr.config = raw;
        return 1;
    }
    const TableEvent *listed = tables_pick(
        encoder->catalog, tables_find(encoder->arena, encoder->catalog, word), encoder->pmu);
    if (listed)
        return apply_table_event(encoder, listed) ?: 1;
    return encoder->pmu->kind == PMU_CORE && apply_core_name(encoder, word);
}

int terms_encode(Arena *arena, const Catalog *catalog, const Pmu *pmu, Terms terms, Event *event,
                 Error *error) {
    if (pmu->flaw)
        return FAIL(error, -EINVAL, "%s", pmu->flaw);
    Encoder encoder = {.arena = arena,
                       .catalog = catalog,
                       .pmu = pmu,
                       .written = terms,
                       .encoding = {.spec.attr.type = pmu->type, .pmu = pmu, .kind = pmu->kind},
                       .error = error};
    // The named event goes first, so that fields refine it wherever they are written.
    const Term *named = NULL;
    FOR_EACH (term, terms) {
        int result = term->value || named ? 0 : apply_word(&encoder, term->key);
        TRY(result);
        named = result > 0 ? term : named;
    }
    FOR_EACH (term, terms)
        if (term != named && !terms_is_ignored(*term))
            TRY(apply_field(&encoder, *term));
    event->unit = encoder.unit;
    event_add_encoding(arena, catalog, event, encoder.encoding);
    return 0;
}
