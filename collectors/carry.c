#include "collectors/carry.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/text.h"

typedef struct Carried {
    LIST_ENTRY(Carried) link;
    Arena arena;
    Bundle *bundle;
    const char *key;
    size_t key_size;
    const char *family;
    const char *sparse_labels;
    Sample sample;        // with labels only if no collector may take it up
    uint64_t orphaned_ns; // since when no collector has had it, or 0
    uint64_t seen_in_scrape;
    double successor_created_seconds;
} Carried;

typedef VECTOR(Carried *) CarriedList;

// The exporter's own counters live outside the collectors.
static bool is_carried(const FamilySpec *spec) {
    if (spec->type != METRIC_GAUGE)
        return !text_after(spec->name, "perf_event_exporter_");
    return text_equal(spec->name, "perf_cgroup_start_time_seconds") ||
           text_equal(spec->name, "perf_cgroup_info");
}

// Returns the sample's bundle. Its address stands for the long labels of a workload.
static Bundle *make_key(Carry *carry, const Family *family, const Sample *sample, Buffer *key) {
    Bundle *found = table_get(&carry->bundles_by_labels, &sample->labels[0], sizeof(Labels *));
    key->length = 0;
    buffer_add(key, &found, sizeof(Bundle *));
    buffer_add_text(key, family->spec.name);
    for (size_t i = found ? 1 : 0; i < SAMPLE_LABEL_SETS; i++)
        if (sample->labels[i])
            buffer_add(key, sample->labels[i]->text, sample->labels[i]->text_length);
    return found ?: &carry->of_host;
}

static void free_carried(Carried *carried) {
    Arena arena = carried->arena;
    arena_free(&arena);
}

static void drop(Carry *carry, Carried *carried) {
    table_remove(&carry->series_by_key, carried->key, carried->key_size);
    LIST_REMOVE(carried, link);
    free_carried(carried);
}

static void drop_all(Carry *carry, Bundle *bundle) {
    for (Carried *carried = LIST_FIRST(&bundle->series), *next; carried; carried = next) {
        next = LIST_NEXT(carried, link);
        drop(carry, carried);
    }
}

static void on_forget(Instance *owner, Workload *workload) {
    Carry *carry = owner->state;
    Bundle *bundle = workload->data[carry->observer.slot];
    if (!bundle)
        return;
    drop_all(carry, bundle);
    table_remove(&carry->bundles_by_labels, &bundle->labels, sizeof(Labels *));
    LIST_REMOVE(bundle, link);
    free(bundle);
    workload->data[carry->observer.slot] = NULL;
}

static int add_bundles(Carry *carry, Workloads *workloads) {
    if (!carry->observer.owner) {
        carry->observer = (Observer){.owner = &carry->instance, .forget = on_forget};
        workloads_observe(workloads, &carry->observer);
    }
    FOR_EACH_WORKLOAD (workload, workloads) {
        if (workload->data[carry->observer.slot] || !workload->naming.labels)
            continue;
        Bundle *bundle = malloc(sizeof *bundle);
        if (bundle)
            *bundle = (Bundle){.labels = workload->naming.labels, .workload = workload};
        if (!bundle ||
            table_put(&carry->bundles_by_labels, &bundle->labels, sizeof(Labels *), bundle) < 0) {
            free(bundle);
            return -ENOMEM;
        }
        LIST_INSERT_HEAD(&carry->bundles, bundle, link);
        workload->data[carry->observer.slot] = bundle;
    }
    return 0;
}

static const Histogram *copy_histogram(Arena *arena, const Histogram *histogram) {
    HistogramLayout *layout = arena_alloc(arena, sizeof *layout);
    if (!layout)
        return NULL;
    *layout = *histogram->layout;
    size_t size = layout->bound_count * sizeof(double);
    layout->bounds = (const double *)arena_text(arena, (const char *)layout->bounds, size);
    Histogram *copy = arena->failed ? NULL : histogram_new(arena, layout);
    if (copy)
        histogram_add(copy, histogram);
    return copy;
}

static bool is_gone(const Bundle *bundle) {
    return bundle->workload && bundle->workload->state == WORKLOAD_GONE;
}

static Carried *copy_sample(Carry *carry, const Family *family, const Sample *sample, Buffer *key) {
    Arena arena = {0};
    Carried made = {.bundle = make_key(carry, family, sample, key),
                    .sample = {.value = sample->value, .created_seconds = sample->created_seconds}};
    made.key_size = key->length;
    made.key = arena_text(&arena, buffer_string(key), key->length);
    made.sample.histogram = sample->histogram ? copy_histogram(&arena, sample->histogram) : NULL;
    if (family->sparse_labels || is_gone(made.bundle)) {
        const Carried *before = table_get(&carry->series_by_key, key->data, key->length);
        made.orphaned_ns = before && before->orphaned_ns ? before->orphaned_ns : monotonic_ns();
        made.family = arena_printf(&arena, "%s", family->spec.name);
        made.sparse_labels =
            family->sparse_labels ? arena_printf(&arena, "%s", family->sparse_labels) : NULL;
        for (size_t i = 0; i < SAMPLE_LABEL_SETS; i++)
            made.sample.labels[i] =
                (i == 0 ? made.bundle->labels : NULL) ?: labels_copy(&arena, sample->labels[i]);
    }
    Carried *carried = arena_alloc(&arena, sizeof *carried);
    if (!carried || arena.failed || key->failed) {
        arena_free(&arena);
        return NULL;
    }
    made.arena = arena;
    *carried = made;
    return carried;
}

static int copy_samples(Carry *carry, const Snapshot *snapshot, Arena *arena, CarriedList *copies) {
    CLEANUP(buffer_free) Buffer key = {0};
    FOR_EACH (family, snapshot->families) {
        if (!is_carried(&(*family)->spec))
            continue;
        FOR_EACH (sample, (*family)->samples) {
            Carried **copy = ARENA_PUSH(arena, *copies);
            if (!copy || !(*copy = copy_sample(carry, *family, sample, &key)))
                return -ENOMEM;
        }
    }
    return table_reserve(&carry->series_by_key, copies->count);
}

int carry_save(Carry *carry, Context *context, const Snapshot *snapshot) {
    if (!carry->instance.state)
        LIST_INSERT_HEAD(&carry->bundles, &carry->of_host, link);
    carry->instance = (Instance){.context = context, .state = carry};
    if (context->workloads)
        TRY(add_bundles(carry, context->workloads));
    CLEANUP(arena_free) Arena arena = {0};
    CarriedList copies = {0};
    int result = copy_samples(carry, snapshot, &arena, &copies);
    for (size_t i = 0; i < copies.count && copies.items[i]; i++) {
        Carried *copy = copies.items[i];
        if (result < 0) {
            free_carried(copy);
            continue;
        }
        Carried *before = table_get(&carry->series_by_key, copy->key, copy->key_size);
        if (before)
            drop(carry, before);
        table_put(&carry->series_by_key, copy->key, copy->key_size, copy);
        LIST_INSERT_HEAD(&copy->bundle->series, copy, link);
    }
    return result;
}

static void add_to(Sample *sample, const Carried *carried, const Family *family, Arena *arena) {
    sample->value = carried->sample.value + (family->spec.type == METRIC_GAUGE ? 0 : sample->value);
    sample->created_seconds = carried->sample.created_seconds;
    Histogram *sum =
        family->spec.type == METRIC_HISTOGRAM ? histogram_new(arena, family->layout) : NULL;
    if (sum && sample->histogram) {
        histogram_add(sum, sample->histogram);
        sum->exemplars = sample->histogram->exemplars;
    }
    if (sum && carried->sample.histogram)
        histogram_add(sum, carried->sample.histogram);
    sample->histogram = sum;
}

static void add_to_family(Carry *carry, Family *family, Arena *arena) {
    CLEANUP(buffer_free) Buffer key = {0};
    FOR_EACH (sample, family->samples) {
        make_key(carry, family, sample, &key);
        Carried *carried = table_get(&carry->series_by_key, key.data, key.length);
        if (!carried)
            continue;
        if (carried->orphaned_ns)
            carried->successor_created_seconds = sample->created_seconds;
        // A sampler's series that has expired begins anew.
        if (carried->sparse_labels &&
            carried->successor_created_seconds != sample->created_seconds) {
            drop(carry, carried);
            continue;
        }
        carried->orphaned_ns = 0;
        carried->seen_in_scrape = carry->scrapes;
        add_to(sample, carried, family, arena);
    }
    arena->failed |= key.failed;
}

// A removed cgroup's series, and a sampler's until its next sample, are served from here.
static void serve_or_expire(Carry *carry, Carried *carried, Snapshot *snapshot, uint64_t now_ns) {
    if (!carried->family || carried->seen_in_scrape == carry->scrapes)
        return;
    Family *family = table_get(&snapshot->by_name, carried->family, strlen(carried->family));
    uint64_t linger_ns = carry->instance.context->config->collectors.cgroup.linger_ns;
    bool has_expired =
        carried->orphaned_ns ? now_ns - carried->orphaned_ns > linger_ns : family != NULL;
    if (carried->sparse_labels && has_expired) {
        drop(carry, carried);
    } else if (family && carried->orphaned_ns &&
               text_equal(family->sparse_labels, carried->sparse_labels) &&
               (carried->sparse_labels || is_gone(carried->bundle))) {
        Sample sample = {0};
        memcpy(sample.labels, carried->sample.labels, sizeof sample.labels);
        add_to(&sample, carried, family, &snapshot->arena);
        snapshot_add(snapshot, family, sample);
    }
}

void carry_apply(Carry *carry, Snapshot *snapshot) {
    if (carry->series_by_key.count == 0 || snapshot->arena.failed)
        return;
    carry->scrapes++;
    FOR_EACH (family, snapshot->families)
        if (is_carried(&(*family)->spec))
            add_to_family(carry, *family, &snapshot->arena);
    uint64_t now_ns = monotonic_ns();
    Bundle *bundle = NULL;
    LIST_FOREACH (bundle, &carry->bundles, link) {
        for (Carried *carried = LIST_FIRST(&bundle->series), *next;
             carried && !snapshot->arena.failed; carried = next) {
            next = LIST_NEXT(carried, link);
            serve_or_expire(carry, carried, snapshot, now_ns);
        }
    }
}

void carry_free(Carry *carry) {
    if (carry->observer.owner)
        workloads_leave(carry->instance.context->workloads, &carry->observer);
    drop_all(carry, &carry->of_host);
    table_free(&carry->bundles_by_labels);
    table_free(&carry->series_by_key);
}
