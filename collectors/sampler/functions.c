#include "collectors/sampler/functions.h"

#include "base/clock.h"
#include "base/log.h"
#include "collectors/core/store/top_series.h"
#include "collectors/profile/settings.h"

_Static_assert(1 + MAX_DIMENSIONS <= MAX_MORE_LABELS, "a sampler's labels must fit in TopRules");

typedef struct FunctionGroup {
    TAILQ_ENTRY(FunctionGroup) link;
    TopSeries top;
    uint64_t added_ns;
    size_t key_size;
    char key[]; // the start of a SampleKey
} FunctionGroup;

#define FOR_EACH_GROUP(group, set)                                                                 \
    for (FunctionGroup *group = TAILQ_FIRST(&(set)->groups), *next_;                               \
         group && (next_ = TAILQ_NEXT(group, link), true); group = next_)

// Without a group they have no labels, which suffices for adding.
static TopRules rules_of(const FunctionSeries *set, const FunctionGroup *group,
                         SampleLabels *labels) {
    TopRules rules = {.store = &set->context->store,
                      .family = set->family,
                      .label = "function",
                      .slots = set->slots,
                      .counts_per_unit = set->sampler->counts_per_unit,
                      .idle_ns = set->idle_ns};
    if (group) {
        memcpy(&labels->key, group->key, group->key_size);
        rules.more = sample_labels(set->sampler, &labels->key, labels);
    }
    return rules;
}

static size_t lines_of(const FunctionSeries *set) {
    return set->slots + 1;
}

static void give_lines(const FunctionSeries *set) {
    if (set->sampler->by_cgroup)
        workloads_give_series(set->context->workloads, lines_of(set));
}

static void destroy(FunctionSeries *set, FunctionGroup *group) {
    SampleLabels labels;
    TopRules rules = rules_of(set, group, &labels);
    top_series_close(&group->top, &rules);
    table_remove(&set->by_key, group->key, group->key_size);
    TAILQ_REMOVE(&set->groups, group, link);
    give_lines(set);
    limits_hold(&set->context->limits, &set->held_by, LIMIT_NONE);
    free(group);
}

// A group takes room for all its slots at once.
static FunctionGroup *create(FunctionSeries *set, const SampleKey *key) {
    const Sampler *sampler = set->sampler;
    if ((set->by_key.count + 1) * lines_of(set) > sampler->config->max_series ||
        (sampler->by_cgroup && !workloads_take_series(set->context->workloads, lines_of(set))))
        return NULL;
    size_t key_size = sample_key_size(key);
    FunctionGroup *group =
        table_reserve(&set->by_key, 1) == 0 ? calloc(1, sizeof *group + key_size) : NULL;
    if (!group) {
        give_lines(set);
        return NULL;
    }
    group->key_size = key_size;
    memcpy(group->key, key, key_size);
    table_put(&set->by_key, group->key, key_size, group);
    TAILQ_INSERT_TAIL(&set->groups, group, link);
    SampleLabels labels;
    TopRules rules = rules_of(set, group, &labels);
    if (top_series_open(&group->top, &rules, key->workload ? &key->workload->subject : NULL,
                        unix_time_seconds()) == 0)
        return group;
    destroy(set, group);
    return NULL;
}

static void overflow(FunctionSeries *set, uint64_t amount) {
    limits_hold(&set->context->limits, &set->held_by, LIMIT_SERIES);
    if (!set->overflow) {
        SampleLabels labels;
        size_t count = sample_labels(set->sampler, NULL, &labels).count;
        labels.pairs[count++] = (Label){"function", OTHER_LABEL};
        set->overflow = store_hold(&set->context->store, set->family, NULL,
                                   (LabelList){labels.pairs, count}, unix_time_seconds());
        if (!set->overflow)
            return;
        log_warn("the sampler %s has reached its max_series, or that of collectors.cgroup; the "
                 "rest goes under " OTHER_LABEL,
                 set->sampler->config->name.text);
    }
    series_add(set->overflow, (double)amount, set->sampler->counts_per_unit);
}

void functions_add(FunctionSeries *set, const SampleKey *key, const char *function,
                   uint64_t amount) {
    if (set->slots == 0)
        return;
    FunctionGroup *group = table_get(&set->by_key, key, sample_key_size(key)) ?: create(set, key);
    if (!group) {
        overflow(set, amount);
        return;
    }
    TopRules rules = rules_of(set, NULL, NULL);
    top_series_add(&group->top, &rules, function, (double)amount);
    group->added_ns = monotonic_ns();
}

void functions_settle(FunctionSeries *set) {
    FOR_EACH_GROUP (group, set) {
        SampleLabels labels;
        TopRules rules = rules_of(set, group, &labels);
        top_series_settle(&group->top, &rules);
    }
}

void functions_expire(FunctionSeries *set) {
    uint64_t now_ns = monotonic_ns();
    FOR_EACH_GROUP (group, set) {
        const Subject *subject = group->top.other->key.subject;
        bool is_idle =
            group->added_ns <= set->family->delivered_ns && now_ns - group->added_ns > set->idle_ns;
        if ((subject && !subject->is_served) || (is_idle && set->sampler->dimensions.count > 0))
            destroy(set, group);
    }
}

void functions_configure(FunctionSeries *set, const Sampler *sampler, Instance *owner,
                         Family *family) {
    if (!set->sampler)
        TAILQ_INIT(&set->groups);
    set->sampler = sampler;
    set->context = owner->context;
    set->family = family;
    set->slots = sampler->by_function ? profile_settings(config_of(owner))->max_functions : 0;
    set->idle_ns = config_of(owner)->workloads.linger_ns;
}

void functions_close(FunctionSeries *set) {
    FOR_EACH_GROUP (group, set)
        destroy(set, group);
    limits_hold(&set->context->limits, &set->held_by, LIMIT_NONE);
    store_release(&set->context->store, &set->overflow);
    table_free(&set->by_key);
}
