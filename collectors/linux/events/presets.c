#include "collectors/linux/events/presets.h"

#include "base/text.h"
#include "collectors/linux/events/parse.h"

typedef struct {
    Arena *arena;
    PresetRequest request;
    EventList inputs;
    Event own[PRESET_MAX_EVENTS];
    const char *obstacle; // why the best recipe for this CPU can't be used
    Error *error;
} Resolver;

static bool has_nmi_watchdog(const HostPaths *paths) {
    long value = 0;
    return file_read_integer(&value, "%s/sys/kernel/nmi_watchdog", paths->procfs) == 0 && value;
}

static bool is_for_host(const Recipe *recipe, const Catalog *catalog) {
    const CpuModel *cpu = &catalog->cpu;
    if (recipe->cpus && !text_has_word(recipe->cpus, cpu->vendor) &&
        !text_has_word(recipe->cpus, cpu_model_design(cpu)))
        return false;
    if (recipe->condition == ON_BARE_METAL)
        return !cpu->is_virtual;
    if (recipe->condition == WITH_SMT || recipe->condition == WITHOUT_SMT)
        return catalog->has_smt == (recipe->condition == WITH_SMT);
    return true;
}

// NULL if there is none.
static const char *find_obstacle(const Resolver *resolver, const Recipe *recipe) {
    bool depends_on_smt = recipe->condition == WITH_SMT || recipe->condition == WITHOUT_SMT;
    if (depends_on_smt && resolver->request.catalog->cpu.is_virtual)
        return "on this CPU top-down depends on the core's other thread, which a VM can't count; "
               "use bare metal, or Ice Lake or later";
    if (recipe->condition != WITH_SMT)
        return NULL;
    if (!resolver->request.sums_all_cpus)
        return "with SMT, this CPU counts top-down only for both threads of a core at once; turn "
               "SMT off, or count it for the whole machine, in the cpu collector with 'per_cpu: "
               "false'";
    if (has_nmi_watchdog(resolver->request.catalog->paths))
        return "with SMT, top-down takes all of this CPU's counters; free one with 'sysctl -w "
               "kernel.nmi_watchdog=0', and restart the exporter";
    return NULL;
}

static int parse(Resolver *resolver, const char *text, Event *event) {
    EventList parsed = {0};
    TRY(event_parse(resolver->arena, resolver->request.catalog,
                    (Word){text, resolver->request.origin}, &parsed, resolver->error));
    *event = parsed.items[0];
    return 0;
}

// "a + b" is one event with the encodings of both.
static int parse_sum(Resolver *resolver, const char *text, Event *sum) {
    Arena *arena = resolver->arena;
    size_t length = strcspn(text, " ");
    TRY(parse(resolver, arena_text(arena, text, length), sum));
    if (sum->problem || !text[length])
        return 0;
    Event rest;
    TRY(parse_sum(resolver, text + length + strlen(" + "), &rest));
    FOR_EACH (encoding, rest.encodings)
        ARENA_APPEND(arena, sum->encodings, *encoding);
    sum->text = text;
    if (rest.problem)
        *sum = rest;
    return 0;
}

static const char *text_for(const Recipe *recipe, const char *name) {
    for (const RecipeEvent *event = recipe->events; event->name; event++)
        if (text_equal(event->name, name))
            return event->text;
    return NULL;
}

// Returns how many of the preset's events it has found.
static int try_plain(Resolver *resolver, const Recipe *recipe) {
    int count = 0;
    const PresetEvent *wanted = resolver->request.preset->events;
    for (size_t i = 0; wanted[i].name; i++) {
        const char *text = text_for(recipe, wanted[i].name);
        Event found = {.problem = -ENOENT};
        if (text)
            TRY(parse_sum(resolver, text, &found));
        FOR_EACH (encoding, found.encodings) {
            encoding->recipe = recipe->name;
            if (recipe->bytes > 0)
                encoding->counts_per_unit = 1 / recipe->bytes;
        }
        // Broken files are worth reporting; a count that isn't in the promised unit is no use.
        bool has_unit =
            !wanted[i].unit || recipe->bytes > 0 || text_equal(found.unit, wanted[i].unit);
        if (found.problem != -ENOENT && (found.problem || has_unit)) {
            resolver->own[i] = found;
            count++;
        }
    }
    return count;
}

// Returns 0 unless the PMU has them all.
static int find_inputs(Resolver *resolver, const Recipe *recipe, const Pmu *pmu,
                       EventList *inputs) {
    Arena *arena = resolver->arena;
    for (const RecipeEvent *wanted = recipe->events; wanted->name; wanted++) {
        Event input;
        TRY(parse(resolver, arena_printf(arena, "%s/%s/", pmu->name, wanted->text), &input));
        if (input.problem == -EINVAL && !resolver->obstacle)
            resolver->obstacle = input.reason;
        if (input.problem)
            return 0;
        input.stem = wanted->name;
        input.is_input = input.is_hidden = true;
        input.encodings.items[0].recipe = recipe->name;
        ARENA_APPEND(arena, *inputs, input);
    }
    return 1;
}

// Returns 1 if the PMU can do it.
static int try_derived(Resolver *resolver, const Recipe *recipe, const Pmu *pmu) {
    Arena *arena = resolver->arena;
    const char *text = recipe->formulas;
    if (recipe->condition == WIDTH_IN_SYSFS) {
        char value[32];
        uint64_t width = 0;
        if (file_read_value(value, sizeof value, "%s/caps/slots", pmu->directory) < 0 ||
            text_to_u64(value, &width) < 0 || width == 0)
            return 0;
        text = arena_printf(arena, "width = %u; %s", (unsigned)width, text);
    }
    EventList inputs = {0};
    int found = find_inputs(resolver, recipe, pmu, &inputs);
    if (found <= 0)
        return found;

    NameList names = {0};
    FOR_EACH (input, inputs) {
        ARENA_APPEND(arena, names, input->stem);
        ARENA_APPEND(arena, resolver->inputs, *input);
    }
    Formulas *formulas = arena_alloc(arena, sizeof *formulas);
    int result = formulas ? formulas_compile(arena, names, text, formulas) : 0;
    if (!formulas || arena->failed)
        return FAIL_NO_MEMORY(resolver->error);
    if (result < 0)
        return FAIL(resolver->error, result, "the formulas of %s have a mistake", recipe->name);
    Encoding encoding = {.pmu = pmu,
                         .kind = PMU_CORE,
                         .counts_per_unit = 1,
                         .recipe = recipe->name,
                         .formulas = formulas};
    const PresetEvent *wanted = resolver->request.preset->events;
    for (size_t i = 0; wanted[i].name; i++)
        if (formulas_find(formulas, wanted[i].name) >= 0)
            ARENA_APPEND(arena, resolver->own[i].encodings, encoding);
    return 1;
}

// With a PMU, for formulas on that kind of core. Returns 0 if no recipe works.
static int try_recipes(Resolver *resolver, const Pmu *pmu) {
    for (const Recipe *recipe = resolver->request.preset->recipes; recipe->name; recipe++) {
        if (!is_for_host(recipe, resolver->request.catalog))
            continue;
        const char *obstacle = find_obstacle(resolver, recipe);
        if (obstacle) {
            resolver->obstacle = obstacle;
            return 0;
        }
        int result = pmu ? try_derived(resolver, recipe, pmu) : try_plain(resolver, recipe);
        if (result != 0)
            return result;
    }
    return 0;
}

int preset_resolve(Arena *arena, PresetRequest request, EventList *events, Error *error) {
    const Preset *preset = request.preset;
    // A recipe names an event to learn whether this kernel and hypervisor offer it, which the
    // vendor's tables can't tell.
    Catalog offered = *request.catalog;
    offered.hides_tables = true;
    request.catalog = &offered;
    Resolver resolver = {.arena = arena, .request = request, .error = error};
    if (preset->recipes[0].formulas) {
        FOR_EACH (pmu, request.catalog->pmus)
            if (pmu->kind == PMU_CORE)
                TRY(try_recipes(&resolver, pmu));
    } else {
        TRY(try_recipes(&resolver, NULL));
    }

    FOR_EACH (input, resolver.inputs)
        ARENA_APPEND(arena, *events, *input);
    for (size_t i = 0; preset->events[i].name; i++) {
        const PresetEvent *wanted = &preset->events[i];
        Event event = resolver.own[i];
        if (event.encodings.count == 0 && !event.problem) {
            if (wanted->is_optional)
                continue;
            event.problem = -ENOENT;
            event.reason = resolver.obstacle ?: preset->needs;
        }
        event.text = event.text ?: wanted->name;
        event.origin = request.origin;
        event.stem = wanted->name;
        event.unit = wanted->unit ?: event.unit;
        event.help = wanted->help ?: event.help;
        ARENA_APPEND(arena, *events, event);
    }
    return 0;
}
