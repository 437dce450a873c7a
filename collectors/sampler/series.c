#include "collectors/sampler/series.h"

#include "base/clock.h"
#include "base/log.h"

_Static_assert(2 + MAX_DIMENSIONS <= MAX_MORE_LABELS, "a sampler's labels must fit in TopRules");

typedef struct SampledRow {
    Series *series; // or else
    TopSeries functions;
    uint64_t updated_ns;
    size_t lines; // that it takes of the workloads' max_series
    bool is_spare;
    TAILQ_ENTRY(SampledRow) spare_link;
} SampledRow;

typedef struct {
    Label pairs[2 + MAX_DIMENSIONS];
    ValueText texts[MAX_DIMENSIONS];
} LabelTexts;

// Those beside the workload's; without a key, those of the overflow series.
static LabelList labels_of(const Sampler *sampler, const SampleKey *key, LabelTexts *room) {
    Label *pairs = room->pairs;
    pairs[0] = (Label){"cgroup", sampler->by_cgroup && !key ? OTHER_LABEL : NULL};
    if (key && key->in_interrupt)
        pairs[0].value = INTERRUPT_LABEL;
    const char *values = key ? key->values.bytes : NULL;
    FOR_EACH (dimension, sampler->dimensions) {
        const char *value =
            key ? dimension_unpack(dimension, &values, room->texts[dimension->position])
                : OTHER_LABEL;
        pairs[1 + dimension->position] = (Label){dimension->label, value};
    }
    size_t count = 1 + sampler->dimensions.count;
    if (!key && sampler->by_function)
        pairs[count++] = (Label){"function", OTHER_LABEL};
    return (LabelList){pairs, count};
}

static TopRules function_rules(const SamplerSeries *set, LabelList labels) {
    return (TopRules){.store = &set->context->store,
                      .family = set->family,
                      .label = "function",
                      .slots = set->sampler->max_functions,
                      .counts_per_unit = set->sampler->counts_per_unit,
                      .more = labels};
}

static void apply_to_functions(const SamplerSeries *set, SampledRow *row,
                               void (*action)(TopSeries *top, const TopRules *rules)) {
    if (!set->sampler->by_function)
        return;
    LabelTexts room;
    TopRules rules = function_rules(set, labels_of(set->sampler, dict_key(row), &room));
    action(&row->functions, &rules);
}

static Subject *subject_of(const SampledRow *row) {
    const SampleKey *key = dict_key(row);
    return key->workload ? &key->workload->subject : NULL;
}

// A row takes room for all its functions at once.
static size_t max_rows(const Sampler *sampler) {
    return sampler->config->max_series / (sampler->max_functions + 1);
}

// A histogram has a line for each bucket, its sum and its count.
static size_t lines_of(const Sampler *sampler) {
    if (!sampler->by_cgroup)
        return 0;
    return sampler->config->histogram ? sampler->layout.bound_count + 3
                                      : sampler->max_functions + 1;
}

static bool take_lines(const SamplerSeries *set, size_t lines) {
    return lines == 0 || workloads_take_series(set->context->workloads, lines);
}

static void give_lines(const SamplerSeries *set, size_t lines) {
    if (lines > 0)
        workloads_give_series(set->context->workloads, lines);
}

static void set_spare(SamplerSeries *set, SampledRow *row, bool is_spare) {
    if (is_spare && !row->is_spare)
        TAILQ_INSERT_TAIL(&set->spare, row, spare_link);
    else if (!is_spare && row->is_spare)
        TAILQ_REMOVE(&set->spare, row, spare_link);
    row->is_spare = is_spare;
}

static void destroy(SamplerSeries *set, SampledRow *row) {
    set_spare(set, row, false);
    give_lines(set, row->lines);
    apply_to_functions(set, row, top_series_drop);
    store_release(&set->context->store, &row->series);
    limits_hold(&set->context->limits, &set->held_by, LIMIT_NONE);
    dict_remove(&set->rows, row);
}

static bool hold_series(const SamplerSeries *set, SampledRow *row) {
    LabelTexts room;
    LabelList labels = labels_of(set->sampler, dict_key(row), &room);
    if (set->sampler->by_function) {
        TopRules rules = function_rules(set, labels);
        if (top_series_open(&row->functions, &rules, subject_of(row), unix_time_seconds()) < 0)
            return false;
        // A row begins with its first sample, so the series for the rest is as new as the others.
        series_warm_up(rules.store, row->functions.other, monotonic_ns());
        return true;
    }
    row->series =
        store_hold(&set->context->store, set->family, subject_of(row), labels, unix_time_seconds());
    return row->series;
}

static SampledRow *create(SamplerSeries *set, const SampleKey *key) {
    size_t lines = lines_of(set->sampler);
    if (dict_count(&set->rows) >= max_rows(set->sampler) || !take_lines(set, lines))
        return NULL;
    SampledRow *row = dict_put(&set->rows, key, sample_key_size(key), sizeof *row);
    if (!row) {
        give_lines(set, lines);
        return NULL;
    }
    row->lines = lines;
    if (hold_series(set, row))
        return row;
    destroy(set, row);
    return NULL;
}

static bool is_dead(const SampledRow *row) {
    const Subject *subject = subject_of(row);
    return subject && (subject->has_ended || !subject->is_served);
}

static void put_dead_ones_first(Dict *rows) {
    SampledRow *row = dict_oldest(rows);
    for (size_t left = dict_count(rows); left > 0; left--) {
        SampledRow *next = dict_next(row);
        if (!is_dead(row))
            dict_touch(rows, row);
        row = next;
    }
}

// A live workload matters more than the last values of a removed one.
static bool drop_a_dead_one(SamplerSeries *set) {
    if (set->endings != set->context->workloads->endings)
        put_dead_ones_first(&set->rows);
    set->endings = set->context->workloads->endings;
    SampledRow *first = dict_oldest(&set->rows);
    if (!first || !is_dead(first))
        return false;
    destroy(set, first);
    set->context->limits.kinds[LIMIT_SERIES].dropped++;
    return true;
}

static SampledRow *find_or_create(SamplerSeries *set, const SampleKey *key) {
    SampledRow *row = dict_get(&set->rows, key, sample_key_size(key)) ?: create(set, key);
    if (!row && !TAILQ_EMPTY(&set->spare)) {
        destroy(set, TAILQ_FIRST(&set->spare));
        row = create(set, key);
    }
    bool is_live = key->workload ? !key->workload->subject.has_ended : key->in_interrupt;
    if (!row && is_live && drop_a_dead_one(set))
        row = create(set, key);
    return row;
}

// NULL when memory runs out.
static Series *overflow(SamplerSeries *set) {
    limits_hold(&set->context->limits, &set->held_by, LIMIT_SERIES);
    if (set->overflow)
        return set->overflow;
    LabelTexts room;
    set->overflow = store_hold(&set->context->store, set->family, NULL,
                               labels_of(set->sampler, NULL, &room), unix_time_seconds());
    if (set->overflow && set->sampler->by_function)
        series_warm_up(&set->context->store, set->overflow, monotonic_ns());
    if (set->overflow)
        log_warn("the sampler %s has reached its max_series, or that of collectors.cgroup; the "
                 "rest goes under " OTHER_LABEL,
                 set->sampler->config->name.text);
    return set->overflow;
}

static void add(Series *series, const Observation *observation, double counts_per_unit) {
    series_add(series, (double)(series->histogram ? observation->weight : observation->amount),
               counts_per_unit);
    if (!series->histogram)
        return;
    double value = (double)observation->weight / counts_per_unit;
    Exemplar *exemplar =
        &series->histogram->exemplars[histogram_observe(series->histogram, value, 1)];
    *exemplar = observation->exemplar;
    exemplar->value = value;
}

static void observe_key(SamplerSeries *set, const SampleKey *key, const Observation *observation) {
    SampledRow *row = find_or_create(set, key);
    if (row) {
        set_spare(set, row, false);
        row->updated_ns = observation->now_ns;
    }
    Series *series = row ? row->series : overflow(set);
    if (series) {
        add(series, observation, set->sampler->counts_per_unit);
    } else if (row) {
        TopRules rules = function_rules(set, NO_LABELS); // only a new series needs labels
        top_series_add(&row->functions, &rules, observation->function, (double)observation->amount);
    }
}

void series_observe(SamplerSeries *set, SampleKey *key, Workload *owner,
                    const Observation *observation) {
    key->workload = set->sampler->by_cgroup ? owner : NULL;
    do
        observe_key(set, key, observation);
    while (key->workload && (key->workload = workloads_parent(key->workload)));
}

void series_settle(SamplerSeries *set) {
    if (!set->sampler->by_function)
        return;
    for (SampledRow *row = dict_oldest(&set->rows); row; row = dict_next(row))
        apply_to_functions(set, row, top_series_settle);
    set->settled_ns = monotonic_ns();
}

void series_settle_if_unscraped(SamplerSeries *set) {
    const uint64_t interval_ns = 20 * NS_PER_SECOND;
    if (set->context->store.warm_up_ns > 0 && monotonic_ns() > set->settled_ns + interval_ns)
        series_settle(set);
}

// A series for each workload and CPU would be too many, and so would one of a process target in
// each workload.
static bool are_labels_known(const Sampler *sampler) {
    FOR_EACH (dimension, sampler->dimensions)
        if (dimension->kind != BY_MODE && (dimension->kind != BY_CPU || sampler->by_cgroup))
            return false;
    return !sampler->by_function && !(sampler->by_cgroup && sampler->process);
}

// Zeros must not keep a new workload from being counted, so they leave half of that limit alone.
static bool has_room_for_a_zero(const SamplerSeries *set) {
    const Workloads *workloads = set->context->workloads;
    if (dict_count(&set->rows) >= max_rows(set->sampler))
        return false;
    if (!workloads || !set->sampler->by_cgroup)
        return true;
    return workloads->series + lines_of(set->sampler) <= workloads->index.config->max_series / 2;
}

// For each value of this dimension and of those after it.
static void add_zeros(SamplerSeries *set, SampleKey *key, size_t index) {
    const Dimensions *dimensions = &set->sampler->dimensions;
    if (index == dimensions->count) {
        SampledRow *row = NULL;
        if (has_room_for_a_zero(set) && !dict_get(&set->rows, key, sample_key_size(key)))
            row = create(set, key);
        // One that a reload had dropped is back with its total, and keeps its place like any other.
        if (row && series_value(row->series) > 0)
            row->updated_ns = monotonic_ns();
        else if (row)
            set_spare(set, row, true);
        return;
    }
    const CpuWatch *cpus = &set->context->cpus;
    bool is_cpu = dimensions->items[index].kind == BY_CPU;
    size_t size = key->values.size;
    for (int value = 0; value < (is_cpu ? cpus->slot_count : 2); value++) {
        if (is_cpu && !cpuset_has(&cpus->online, value))
            continue;
        values_add_number(&key->values, (uint64_t)value);
        add_zeros(set, key, index + 1);
        key->values.size = size;
    }
}

void series_add_zeros(SamplerSeries *set) {
    const Sampler *sampler = set->sampler;
    const Workloads *workloads = sampler->by_cgroup ? set->context->workloads : NULL;
    uint64_t versions = 1 + set->context->cpus.version + (workloads ? workloads->version : 0);
    if (versions == set->zeroed_versions || !are_labels_known(sampler))
        return;
    set->zeroed_versions = versions;
    SampleKey key = {.in_interrupt = workloads && sampler->skips_interrupts};
    if (!workloads || (key.in_interrupt && !sampler->keeps_to_pod))
        add_zeros(set, &key, 0);
    if (!workloads)
        return;
    key.in_interrupt = false;
    FOR_EACH_WORKLOAD (workload, workloads) {
        if (!has_room_for_a_zero(set))
            break;
        key.workload = workload;
        add_zeros(set, &key, 0);
    }
}

void series_expire(SamplerSeries *set) {
    const Sampler *sampler = set->sampler;
    const Workloads *workloads = set->context->workloads;
    uint64_t version = workloads ? workloads->version : 0;
    uint64_t now_ns = monotonic_ns();
    // A function's last sample may wait for a slot, warm up, and must then reach each scraper.
    uint64_t late_ns = sampler->by_function ? 4 * set->context->store.warm_up_ns : 0;
    uint64_t idle_since_ns = now_ns - MIN(MAX(set->linger_ns, late_ns), now_ns);
    if (version == set->expired_version && idle_since_ns <= set->oldest_update_ns)
        return;
    set->expired_version = version;
    set->oldest_update_ns = now_ns;
    // A row's idle functions end by themselves.
    bool keeps_idle_ones =
        are_labels_known(sampler) || (sampler->by_function && sampler->dimensions.count == 0);
    for (SampledRow *row = dict_oldest(&set->rows), *next; row; row = next) {
        next = dict_next(row);
        const Subject *subject = subject_of(row);
        bool is_delivered = row->updated_ns <= set->family->delivered_ns &&
                            series_is_served(row->series ?: row->functions.other);
        bool is_idle = is_delivered && row->updated_ns < idle_since_ns;
        if ((subject && !subject->is_served) || (is_idle && !keeps_idle_ones))
            destroy(set, row);
        else if (is_idle)
            set_spare(set, row, true);
        else if (!row->is_spare)
            set->oldest_update_ns = MIN(set->oldest_update_ns, row->updated_ns);
    }
}

static bool have_alike_rows(const Sampler *a, const Sampler *b) {
    return a->by_cgroup == b->by_cgroup && a->by_function == b->by_function &&
           a->max_functions == b->max_functions && dimensions_equal(a->dimensions, b->dimensions);
}

void series_take_over(SamplerSeries *set, SamplerSeries *old) {
    if (set->family != old->family || !have_alike_rows(set->sampler, old->sampler))
        return;
    series_settle(old); // the new event may count in another unit
    SWAP(set->overflow, old->overflow);
    SWAP(set->rows, old->rows);
    SWAP(set->held_by, old->held_by);
    TAILQ_CONCAT(&set->spare, &old->spare, spare_link);
    while (dict_count(&set->rows) > max_rows(set->sampler) && !TAILQ_EMPTY(&set->spare))
        destroy(set, TAILQ_FIRST(&set->spare));
    size_t lines = lines_of(set->sampler);
    for (SampledRow *row = dict_oldest(&set->rows), *next; row; row = next) {
        next = dict_next(row);
        bool fits = dict_count(&set->rows) <= max_rows(set->sampler);
        if (fits && lines != row->lines) {
            give_lines(set, row->lines);
            fits = take_lines(set, lines);
            row->lines = fits ? lines : 0;
        }
        if (!fits)
            destroy(set, row);
    }
}

void series_init(SamplerSeries *set, const Sampler *sampler, const Instance *owner,
                 Family *family) {
    *set = (SamplerSeries){.sampler = sampler,
                           .context = owner->context,
                           .family = family,
                           .settled_ns = monotonic_ns(),
                           .linger_ns = config_of(owner)->workloads.linger_ns};
    TAILQ_INIT(&set->spare);
}

void series_free(SamplerSeries *set) {
    if (!set->context)
        return;
    for (SampledRow *row; (row = dict_oldest(&set->rows));) {
        apply_to_functions(set, row, top_series_close);
        destroy(set, row);
    }
    dict_clear(&set->rows);
    limits_hold(&set->context->limits, &set->held_by, LIMIT_NONE);
    store_release(&set->context->store, &set->overflow);
}
