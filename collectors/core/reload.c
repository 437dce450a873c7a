#include "collectors/core/reload.h"

#include <malloc.h>

#include "base/clock.h"
#include "base/closing.h"
#include "base/log.h"
#include "base/text.h"
#include "collectors/linux/host/self.h"

#define RETRY_NS (3 * NS_PER_SECOND)
#define RELOAD_DEADLINE_NS (120 * NS_PER_SECOND)

typedef enum { CHANGE_FIRST, CHANGE_RELOAD, CHANGE_RETRY } ChangeKind;

typedef struct Change {
    Job job;
    Changes *changes;
    ChangeKind kind;
    Setup *setup;
    Instance *instances[MAX_COLLECTORS];
    const Instance *running[MAX_COLLECTORS];
    Preparation preparation;
    PmuPlan pmu;
    CgroupTree tree; // if the workloads have yet to be opened
} Change;

static void prepare(Change *change, size_t index) {
    Instance *instance = change->instances[index];
    Preparation *preparation = &change->preparation;
    Error error = {""};
    int result = 0;
    if (instance_uses_workloads(instance) && !preparation->tree) {
        result = cgroup_tree_locate(&change->tree, change->setup->catalog.paths,
                                    &change->setup->config.workloads, &error);
        preparation->tree = result == 0 ? &change->tree : NULL;
    }
    preparation->old = change->running[index];
    if (result == 0)
        result = instance->type->prepare(instance, preparation, &error);
    if (instance->arena.failed || instance->statuses.arena.failed)
        result = FAIL_NO_MEMORY(&error);
    if (result < 0)
        instance->failure = error;
}

static void prepare_all(Job *job) {
    Change *change = (Change *)job;
    // Closing a tracepoint holds a lock, which the loop would meet as it starts the instances.
    closing_wait();
    for (size_t i = 0; i < MAX_COLLECTORS; i++)
        if (change->instances[i])
            prepare(change, i);
}

// The last steps that can fail. They change nothing that is served.
static int make_room(Change *change, Instance *instance) {
    Context *context = instance->context;
    if (instance_uses_workloads(instance) && !context->workloads &&
        !(context->workloads =
              workloads_open(&change->tree, context->loop, &context->store, &context->limits)))
        return -ENOMEM;
    FOR_EACH (declared, instance->families)
        if (!((*declared)->family = store_declare(&context->store, &(*declared)->spec)))
            return -ENOMEM;
    return 0;
}

static bool has_failed_alike(const Instance *old, const Instance *instance) {
    return old && instance && instance->failure.message[0] &&
           text_equal(old->failure.message, instance->failure.message);
}

// A failure that the running config has too is no reason to refuse.
static int judge(Change *change, Error *error) {
    for (size_t i = 0; i < MAX_COLLECTORS; i++) {
        Instance *instance = change->instances[i];
        if (!instance)
            continue;
        if (!instance->failure.message[0] && make_room(change, instance) < 0)
            error_format(&instance->failure, "out of memory");
        if (change->kind == CHANGE_RELOAD && instance->failure.message[0] &&
            !has_failed_alike(change->changes->runner->instances[i], instance))
            return FAIL(error, -EINVAL, "%s collector: %s", instance->type->section.name,
                        instance->failure.message);
    }
    return 0;
}

// Afterwards the change has the old instance, closed.
static void replace(Change *change, size_t index) {
    Runner *runner = change->changes->runner;
    Instance *old = runner->instances[index];
    Instance *instance = change->instances[index];
    if (instance && instance->failure.message[0]) {
        if (!has_failed_alike(old, instance))
            log_error("%s collector: %s", instance->type->section.name, instance->failure.message);
        instance_close(instance);
    } else if (instance) {
        FOR_EACH (declared, instance->families)
            store_export((*declared)->family, &(*declared)->spec, 1U << index);
        instance->is_running = true;
        if (instance->type->start)
            instance->type->start(instance, old && old->is_running ? old : NULL);
    }
    instance_close(old);
    runner->earlier_read_errors[index] += old ? old->read_errors : 0;
    SWAP(runner->instances[index], change->instances[index]);
}

static void commit(Change *change) {
    Runner *runner = change->changes->runner;
    Workloads *workloads = runner->context.workloads;
    bool is_retry = change->kind == CHANGE_RETRY;
    FOR_EACH_INSTANCE (old, runner)
        if (old->is_running && !is_retry)
            old->type->read(old);

    // The old instances leave those CPUs first, so that the new ones inherit nothing there.
    runner_exclude_cpus(runner, &change->setup->config.excluded_cpus);
    // CPUs may have changed since the catalog was loaded.
    if (change->kind == CHANGE_RELOAD)
        catalog_reload_cpus(&change->setup->catalog);
    bool has_changed = !is_retry;
    for (size_t i = MAX_COLLECTORS; i-- > 0;) {
        if (is_retry &&
            (!change->instances[i] || has_failed_alike(runner->instances[i], change->instances[i])))
            continue;
        replace(change, i);
        has_changed = true;
    }
    if (!has_changed)
        return;
    pmu_commit_plan(&runner->pmu, &change->pmu);
    if (workloads)
        workloads_configure(workloads, &change->setup->config.workloads);
    SWAP(runner->setup, change->setup);
}

static void free_change(Change *change) {
    for (size_t i = 0; i < MAX_COLLECTORS; i++)
        instance_close(change->instances[i]);
    for (size_t i = 0; i < MAX_COLLECTORS; i++)
        instance_release(&change->instances[i]);
    setup_release(&change->setup);
    free(change);
}

static void answer(Changes *changes, const Error *failure) {
    ChangeCallback *done = changes->done;
    changes->done = NULL;
    done(changes->data, failure);
}

static void on_settled(void *changes) {
    answer(changes, NULL);
}

static void on_late(Job *job) {
    answer(((Change *)job)->changes, &(Error){"opening the new config's events hangs; look in the "
                                              "kernel's log, and restart the exporter"});
}

static void start_wanted(Changes *changes);

static void on_prepared(Job *job) {
    Change *change = (Change *)job;
    Changes *changes = change->changes;
    Runner *runner = changes->runner;
    changes->current = NULL;
    runner->is_catalog_lent = false;
    bool is_awaited = change->kind != CHANGE_RETRY && !job->is_late;
    Error error = {""};
    int result = job->is_late ? -ETIMEDOUT : judge(change, &error);
    if (result == 0)
        commit(change);
    free_change(change);

    FOR_EACH_INSTANCE (instance, runner)
        if (!instance->is_running)
            changes->retry.due_ns = monotonic_ns() + RETRY_NS;
    if (!is_awaited) {
        start_wanted(changes);
        return;
    }
    // Loading and preparing leave much memory free.
    malloc_trim(0);
    self_drop_read_only_data();
    if (result == 0)
        runner_settle(runner, on_settled, changes);
    else
        answer(changes, &error);
}

static int add_instances(Change *change) {
    Runner *runner = change->changes->runner;
    CollectorList collectors = registry_collectors();
    for (size_t i = 0; i < collectors.count; i++) {
        const Instance *old = runner->instances[i];
        change->running[i] = old && old->is_running ? old : NULL;
        if (!registry_is_enabled(collectors.items[i], &change->setup->config) ||
            (change->kind == CHANGE_RETRY && change->running[i]))
            continue;
        if (!(change->instances[i] =
                  instance_new(collectors.items[i], &runner->context, change->setup)))
            return -ENOMEM;
    }
    return 0;
}

static int start_change(Changes *changes, Setup *setup, ChangeKind kind) {
    Runner *runner = changes->runner;
    const Context *context = &runner->context;
    Change *change = malloc(sizeof *change);
    if (!change)
        return -ENOMEM;
    runner_follow_cpus(runner, false);
    CpuSet counted = cpuset_without(&context->cpus.host_online, &setup->config.excluded_cpus);
    *change = (Change){.job = {.run = prepare_all, .done = on_prepared, .late = on_late},
                       .changes = changes,
                       .kind = kind,
                       .setup = setup_hold(setup),
                       .preparation = {counted, (size_t)context->cpus.slot_count,
                                       context->workloads ? &context->workloads->tree : NULL,
                                       &change->pmu, NULL},
                       .pmu = pmu_begin_plan(&runner->pmu)};
    if (kind == CHANGE_RELOAD) {
        change->job.deadline_ns = monotonic_ns() + RELOAD_DEADLINE_NS;
        change->pmu.cgroups_take_counters = false;
    }
    int result = add_instances(change) ?: job_start(&change->job);
    if (result < 0) {
        free_change(change);
        return result;
    }
    changes->current = change;
    runner->is_catalog_lent = kind == CHANGE_RETRY;
    return 0;
}

static void start_wanted(Changes *changes) {
    if (!changes->wanted || changes->current)
        return;
    int result = start_change(changes, changes->wanted,
                              changes->runner->setup ? CHANGE_RELOAD : CHANGE_FIRST);
    setup_release(&changes->wanted);
    if (result < 0)
        answer(changes, &(Error){"out of memory, or of threads"});
}

void changes_apply(Changes *changes, Setup *setup, ChangeCallback *done, void *data) {
    if (changes->current && changes->current->job.is_late) {
        done(data, &(Error){"an earlier reload still hangs; restart the exporter"});
        return;
    }
    changes->wanted = setup_hold(setup);
    changes->done = done;
    changes->data = data;
    start_wanted(changes);
}

static void on_retry(void *data) {
    Changes *changes = data;
    if (changes->current || changes->done ||
        start_change(changes, changes->runner->setup, CHANGE_RETRY) < 0)
        changes->retry.due_ns = monotonic_ns() + RETRY_NS;
}

void changes_open(Changes *changes, Runner *runner) {
    *changes = (Changes){runner, .retry = {-1, 0, on_retry, changes}};
    loop_add(runner->context.loop, &changes->retry);
}

void changes_close(Changes *changes) {
    if (changes->runner)
        loop_remove(changes->runner->context.loop, &changes->retry);
    setup_release(&changes->wanted);
}
