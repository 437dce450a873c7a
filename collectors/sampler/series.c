#include "collectors/sampler/series.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"

typedef struct SampledSeries {
    TAILQ_ENTRY(SampledSeries) link;
    TAILQ_ENTRY(SampledSeries) spare_link;
    bool is_spare;
    Series *series;
    uint64_t updated_ns;
    size_t lines; // that it takes of the workloads' max_series
    size_t key_size;
    char key[];
} SampledSeries;

#define FOR_EACH_SAMPLED(sampled, set)                                                             \
    for (SampledSeries *sampled = TAILQ_FIRST(&(set)->all), *next_;                                \
         sampled && (next_ = TAILQ_NEXT(sampled, link), true); sampled = next_)

LabelList sample_labels(const Sampler *sampler, const SampleKey *key, SampleLabels *room) {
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
    return (LabelList){pairs, 1 + sampler->dimensions.count};
}

// Without a key, the overflow series.
static Series *hold(const SeriesSet *set, const SampleKey *key) {
    SampleLabels room;
    Subject *subject = key && key->workload ? &key->workload->subject : NULL;
    return store_hold(&set->context->store, set->family, subject,
                      sample_labels(set->sampler, key, &room), unix_time_seconds());
}

// A histogram has a line for each bucket, its sum and its count.
static size_t lines_of(const Sampler *sampler) {
    if (!sampler->by_cgroup)
        return 0;
    return sampler->config->histogram ? sampler->layout.bound_count + 3 : 1;
}

static bool take_lines(const SeriesSet *set, size_t lines) {
    return lines == 0 || workloads_take_series(set->context->workloads, lines);
}

static void give_lines(const SeriesSet *set, size_t lines) {
    if (lines > 0)
        workloads_give_series(set->context->workloads, lines);
}

static void set_spare(SeriesSet *set, SampledSeries *sampled, bool is_spare) {
    if (is_spare && !sampled->is_spare)
        TAILQ_INSERT_TAIL(&set->spare, sampled, spare_link);
    else if (!is_spare && sampled->is_spare)
        TAILQ_REMOVE(&set->spare, sampled, spare_link);
    sampled->is_spare = is_spare;
}

static void destroy(SeriesSet *set, SampledSeries *sampled) {
    set_spare(set, sampled, false);
    table_remove(&set->by_key, sampled->key, sampled->key_size);
    TAILQ_REMOVE(&set->all, sampled, link);
    give_lines(set, sampled->lines);
    store_release(&set->context->store, &sampled->series);
    limits_hold(&set->context->limits, &set->held_by, LIMIT_NONE);
    free(sampled);
}

static SampledSeries *create(SeriesSet *set, const SampleKey *key) {
    size_t lines = lines_of(set->sampler);
    if (set->by_key.count >= set->sampler->config->max_series || !take_lines(set, lines))
        return NULL;
    SampledSeries *sampled =
        table_reserve(&set->by_key, 1) == 0 ? malloc(sizeof *sampled + sample_key_size(key)) : NULL;
    Series *series = sampled ? hold(set, key) : NULL;
    if (!series) {
        give_lines(set, lines);
        free(sampled);
        return NULL;
    }
    *sampled = (SampledSeries){.series = series, .lines = lines, .key_size = sample_key_size(key)};
    memcpy(sampled->key, key, sampled->key_size);
    table_put(&set->by_key, sampled->key, sampled->key_size, sampled);
    TAILQ_INSERT_TAIL(&set->all, sampled, link);
    return sampled;
}

static bool is_dead(const SampledSeries *sampled) {
    const Subject *subject = sampled->series->key.subject;
    return subject && (subject->has_ended || !subject->is_served);
}

// A live workload matters more than the last values of a removed one.
static bool drop_a_dead_one(SeriesSet *set) {
    uint64_t endings = set->context->workloads->endings;
    SampledSeries *last_dead = NULL;
    if (set->endings != endings) {
        FOR_EACH_SAMPLED (sampled, set) {
            if (!is_dead(sampled))
                continue;
            TAILQ_REMOVE(&set->all, sampled, link);
            if (last_dead)
                TAILQ_INSERT_AFTER(&set->all, last_dead, sampled, link);
            else
                TAILQ_INSERT_HEAD(&set->all, sampled, link);
            last_dead = sampled;
        }
    }
    set->endings = endings;
    SampledSeries *first = TAILQ_FIRST(&set->all);
    if (!first || !is_dead(first))
        return false;
    destroy(set, first);
    set->context->limits.kinds[LIMIT_SERIES].dropped++;
    return true;
}

static Series *find_or_create(SeriesSet *set, const SampleKey *key, uint64_t now_ns) {
    SampledSeries *sampled = table_get(&set->by_key, key, sample_key_size(key)) ?: create(set, key);
    if (!sampled && !TAILQ_EMPTY(&set->spare)) {
        destroy(set, TAILQ_FIRST(&set->spare));
        sampled = create(set, key);
    }
    bool is_live = key->workload ? !key->workload->subject.has_ended : key->in_interrupt;
    if (!sampled && is_live && drop_a_dead_one(set))
        sampled = create(set, key);
    if (sampled) {
        set_spare(set, sampled, false);
        sampled->updated_ns = now_ns;
        return sampled->series;
    }
    if (!set->other && (set->other = hold(set, NULL)))
        log_warn("the sampler %s has reached its max_series, or that of collectors.cgroup; the "
                 "rest goes under " OTHER_LABEL,
                 set->sampler->config->name.text);
    limits_hold(&set->context->limits, &set->held_by, LIMIT_SERIES);
    return set->other;
}

void series_observe(SeriesSet *set, const SampleKey *key, const Observation *observation) {
    Series *series = find_or_create(set, key, observation->now_ns);
    double counts_per_unit = set->sampler->counts_per_unit;
    if (!series)
        return;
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

// A series for each workload and CPU would be too many, and so would one of a process target in
// each workload.
static bool are_labels_known(const Sampler *sampler) {
    FOR_EACH (dimension, sampler->dimensions)
        if (dimension->kind != BY_MODE && (dimension->kind != BY_CPU || sampler->by_cgroup))
            return false;
    return !sampler->by_function && !(sampler->by_cgroup && sampler->process);
}

// Zeros must not keep a new workload from being counted, so they leave half of that limit alone.
static bool has_room_for_a_zero(const SeriesSet *set) {
    const Workloads *workloads = set->context->workloads;
    if (set->by_key.count >= set->sampler->config->max_series)
        return false;
    if (!workloads || !set->sampler->by_cgroup)
        return true;
    return workloads->series + lines_of(set->sampler) <= workloads->index.config->max_series / 2;
}

// For each value of this dimension and of those after it.
static void add_zeros(SeriesSet *set, SampleKey *key, size_t index) {
    const Dimensions *dimensions = &set->sampler->dimensions;
    if (index == dimensions->count) {
        SampledSeries *sampled = NULL;
        if (has_room_for_a_zero(set) && !table_get(&set->by_key, key, sample_key_size(key)))
            sampled = create(set, key);
        // One that a reload had dropped is back with its total, and keeps its place like any other.
        if (sampled && series_value(sampled->series) > 0)
            sampled->updated_ns = monotonic_ns();
        else if (sampled)
            set_spare(set, sampled, true);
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

void series_add_zeros(SeriesSet *set) {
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

void series_expire(SeriesSet *set, uint64_t idle_since_ns) {
    const Workloads *workloads = set->context->workloads;
    uint64_t version = workloads ? workloads->version : 0;
    if (version == set->expired_version && idle_since_ns <= set->oldest_update_ns)
        return;
    set->expired_version = version;
    set->oldest_update_ns = monotonic_ns();
    bool keeps_idle_ones = are_labels_known(set->sampler);
    FOR_EACH_SAMPLED (sampled, set) {
        const Subject *subject = sampled->series->key.subject;
        bool is_delivered =
            sampled->updated_ns <= set->family->delivered_ns && series_is_served(sampled->series);
        bool is_idle = is_delivered && sampled->updated_ns < idle_since_ns;
        if ((subject && !subject->is_served) || (is_idle && !keeps_idle_ones))
            destroy(set, sampled);
        else if (is_idle)
            set_spare(set, sampled, true);
        else if (!sampled->is_spare)
            set->oldest_update_ns = MIN(set->oldest_update_ns, sampled->updated_ns);
    }
}

void series_take_over(SeriesSet *set, SeriesSet *old) {
    if (set->family != old->family || set->sampler->by_cgroup != old->sampler->by_cgroup ||
        set->sampler->by_function ||
        !dimensions_equal(set->sampler->dimensions, old->sampler->dimensions))
        return;
    SWAP(set->other, old->other);
    SWAP(set->by_key, old->by_key);
    SWAP(set->held_by, old->held_by);
    TAILQ_CONCAT(&set->all, &old->all, link);
    TAILQ_CONCAT(&set->spare, &old->spare, spare_link);
    while (set->by_key.count > set->sampler->config->max_series && !TAILQ_EMPTY(&set->spare))
        destroy(set, TAILQ_FIRST(&set->spare));
    size_t lines = lines_of(set->sampler);
    FOR_EACH_SAMPLED (sampled, set) {
        bool fits = set->by_key.count <= set->sampler->config->max_series;
        if (fits && lines != sampled->lines) {
            give_lines(set, sampled->lines);
            fits = take_lines(set, lines);
            sampled->lines = fits ? lines : 0;
        }
        if (!fits)
            destroy(set, sampled);
    }
}

void series_init(SeriesSet *set, const Sampler *sampler, Context *context, Family *family) {
    *set = (SeriesSet){.sampler = sampler, .context = context, .family = family};
    TAILQ_INIT(&set->all);
    TAILQ_INIT(&set->spare);
}

void series_free(SeriesSet *set) {
    if (!set->context)
        return;
    FOR_EACH_SAMPLED (sampled, set)
        destroy(set, sampled);
    limits_hold(&set->context->limits, &set->held_by, LIMIT_NONE);
    store_release(&set->context->store, &set->other);
    table_free(&set->by_key);
}
