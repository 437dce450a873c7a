#include "collectors/core/reload.h"

#include <malloc.h>

#include "base/clock.h"
#include "base/closing.h"
#include "base/log.h"
#include "base/text.h"
#include "collectors/linux/host/self.h"

// A try can take a run of the BPF verifier.
#define MIN_RETRY_PAUSE_NS NS_PER_SECOND
#define MAX_RETRY_PAUSE_NS (256 * NS_PER_SECOND)
#define RELOAD_DEADLINE_NS (120 * NS_PER_SECOND)

typedef enum { AT_START, AT_RELOAD, AT_RETRY } Occasion;

typedef struct Transaction {
    Job job;
    Reloader *reloader;
    Occasion occasion;
    Setup *setup;
    Instance *instances[MAX_COLLECTORS];
    const Instance *running[MAX_COLLECTORS];
    Preparation preparation;
    PmuPlan pmu;
    SwitchPlan switches;
    CgroupTree tree; // if the workloads have yet to be opened
} Transaction;

static void prepare(Transaction *transaction, size_t index) {
    Instance *instance = transaction->instances[index];
    Preparation *preparation = &transaction->preparation;
    Error error = {""};
    int result = 0;
    if (instance_uses_workloads(instance) && !preparation->tree) {
        result = cgroup_tree_locate(&transaction->tree, transaction->setup->catalog.paths,
                                    &transaction->setup->config.workloads, &error);
        preparation->tree = result == 0 ? &transaction->tree : NULL;
    }
    preparation->old = transaction->running[index];
    if (result == 0)
        result = instance->type->prepare(instance, preparation, &error);
    if (instance->arena.failed || instance->statuses.arena.failed)
        result = FAIL_NO_MEMORY(&error);
    if (result < 0)
        instance->failure = error;
}

static void prepare_all(Job *job) {
    Transaction *transaction = (Transaction *)job;
    // Closing a tracepoint holds a lock, which the loop would meet as it starts the instances.
    closing_wait();
    for (size_t i = 0; i < MAX_COLLECTORS; i++)
        if (transaction->instances[i])
            prepare(transaction, i);
}

// The last steps that can fail. They change nothing that is served.
static int make_room(Transaction *transaction, Instance *instance) {
    Context *context = instance->context;
    if (instance_uses_workloads(instance) && !context->workloads &&
        !(context->workloads =
              workloads_open(&transaction->tree, context->loop, &context->store, &context->limits)))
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
static int check_prepared(Transaction *transaction, Error *error) {
    for (size_t i = 0; i < MAX_COLLECTORS; i++) {
        Instance *instance = transaction->instances[i];
        if (!instance)
            continue;
        if (!instance->failure.message[0] && make_room(transaction, instance) < 0)
            error_format(&instance->failure, "out of memory");
        if (transaction->occasion == AT_RELOAD && instance->failure.message[0] &&
            !has_failed_alike(transaction->reloader->runner->instances[i], instance))
            return FAIL(error, -EINVAL, "%s collector: %s", instance->type->section.name,
                        instance->failure.message);
    }
    return 0;
}

// Afterwards the transaction has the old instance, closed.
static void replace(Transaction *transaction, size_t index) {
    Runner *runner = transaction->reloader->runner;
    Instance *old = runner->instances[index];
    Instance *instance = transaction->instances[index];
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
    SWAP(runner->instances[index], transaction->instances[index]);
}

static void commit(Transaction *transaction) {
    Runner *runner = transaction->reloader->runner;
    Workloads *workloads = runner->context.workloads;
    bool is_retry = transaction->occasion == AT_RETRY;
    FOR_EACH_INSTANCE (old, runner)
        if (old->is_running && !is_retry)
            old->type->read(old);

    // The old instances leave those CPUs first, so that the new ones inherit nothing there.
    runner_exclude_cpus(runner, &transaction->setup->config.excluded_cpus);
    // CPUs may have changed since the catalog was loaded.
    if (transaction->occasion == AT_RELOAD)
        catalog_reload_cpus(&transaction->setup->catalog);
    bool has_changed = !is_retry;
    for (size_t i = MAX_COLLECTORS; i-- > 0;) {
        if (is_retry && (!transaction->instances[i] ||
                         has_failed_alike(runner->instances[i], transaction->instances[i])))
            continue;
        replace(transaction, i);
        has_changed = true;
    }
    if (!has_changed)
        return;
    pmu_commit_plan(&runner->pmu, &transaction->pmu);
    if (workloads)
        workloads_configure(workloads, &transaction->setup->config.workloads);
    SWAP(runner->setup, transaction->setup);
    if (runner->context.store.is_scraped)
        runner->context.store.warm_up_ns = runner->setup->config.workloads.warm_up_ns;
}

static void free_transaction(Transaction *transaction) {
    for (size_t i = 0; i < MAX_COLLECTORS; i++)
        instance_close(transaction->instances[i]);
    for (size_t i = 0; i < MAX_COLLECTORS; i++)
        instance_release(&transaction->instances[i]);
    setup_release(&transaction->setup);
    free(transaction);
}

static void answer(Reloader *reloader, const Error *failure) {
    ReloadCallback *done = reloader->done;
    reloader->done = NULL;
    done(reloader->data, failure);
}

static void on_settled(void *reloader) {
    answer(reloader, NULL);
}

static void on_late(Job *job) {
    answer(((Transaction *)job)->reloader,
           &(Error){"opening the new config's events hangs; look in the "
                    "kernel's log, and restart the exporter"});
}

static void plan_retry(Reloader *reloader, bool after_retry) {
    reloader->retry_pause_ns =
        after_retry ? MIN(2 * reloader->retry_pause_ns, MAX_RETRY_PAUSE_NS) : MIN_RETRY_PAUSE_NS;
    reloader->retry.due_ns = 0;
    FOR_EACH_INSTANCE (instance, reloader->runner) {
        if (instance->is_running)
            continue;
        reloader->retry.due_ns = monotonic_ns() + reloader->retry_pause_ns;
        log_debug("%s collector: trying again in %.0f s", instance->type->section.name,
                  ns_to_seconds(reloader->retry_pause_ns));
    }
}

static void start_wanted(Reloader *reloader);

static void on_prepared(Job *job) {
    Transaction *transaction = (Transaction *)job;
    Reloader *reloader = transaction->reloader;
    Runner *runner = reloader->runner;
    reloader->current = NULL;
    runner->is_catalog_lent = false;
    bool is_retry = transaction->occasion == AT_RETRY;
    bool is_awaited = !is_retry && !job->is_late;
    Error error = {""};
    int result = job->is_late ? -ETIMEDOUT : check_prepared(transaction, &error);
    if (result == 0)
        commit(transaction);
    free_transaction(transaction);

    if (result == 0)
        plan_retry(reloader, is_retry);
    if (!is_awaited) {
        start_wanted(reloader);
        return;
    }
    // Loading and preparing leave much memory free.
    malloc_trim(0);
    self_drop_read_only_data();
    if (result == 0)
        runner_settle(runner, on_settled, reloader);
    else
        answer(reloader, &error);
}

static int add_instances(Transaction *transaction) {
    Runner *runner = transaction->reloader->runner;
    CollectorList collectors = registry_collectors();
    for (size_t i = 0; i < collectors.count; i++) {
        const Instance *old = runner->instances[i];
        transaction->running[i] = old && old->is_running ? old : NULL;
        if (!registry_is_enabled(collectors.items[i], &transaction->setup->config) ||
            (transaction->occasion == AT_RETRY && transaction->running[i]))
            continue;
        if (!(transaction->instances[i] =
                  instance_new(collectors.items[i], i, &runner->context, transaction->setup)))
            return -ENOMEM;
    }
    return 0;
}

static int start_transaction(Reloader *reloader, Setup *setup, Occasion occasion) {
    Runner *runner = reloader->runner;
    const Context *context = &runner->context;
    Transaction *transaction = malloc(sizeof *transaction);
    if (!transaction)
        return -ENOMEM;
    runner_follow_cpus(runner, false);
    CpuSet counted = cpuset_without(&context->cpus.host_online, &setup->config.excluded_cpus);
    *transaction =
        (Transaction){.job = {.run = prepare_all, .done = on_prepared, .late = on_late},
                      .reloader = reloader,
                      .occasion = occasion,
                      .setup = setup_hold(setup),
                      .preparation = {.online = counted,
                                      .cpu_slots = (size_t)context->cpus.slot_count,
                                      .tree = context->workloads ? &context->workloads->tree : NULL,
                                      .pmu = &transaction->pmu,
                                      .switches = &transaction->switches},
                      .pmu = pmu_begin_plan(&runner->pmu)};
    if (occasion == AT_RELOAD) {
        transaction->job.deadline_ns = monotonic_ns() + RELOAD_DEADLINE_NS;
        transaction->pmu.cgroups_take_counters = false;
    }
    int result = add_instances(transaction) ?: job_start(&transaction->job);
    if (result < 0) {
        free_transaction(transaction);
        return result;
    }
    reloader->current = transaction;
    runner->is_catalog_lent = occasion == AT_RETRY;
    return 0;
}

static void start_wanted(Reloader *reloader) {
    if (!reloader->wanted || reloader->current)
        return;
    int result = start_transaction(reloader, reloader->wanted,
                                   reloader->runner->setup ? AT_RELOAD : AT_START);
    setup_release(&reloader->wanted);
    if (result < 0)
        answer(reloader, &(Error){"out of memory, or of threads"});
}

void reloader_apply(Reloader *reloader, Setup *setup, ReloadCallback *done, void *data) {
    if (reloader->current && reloader->current->job.is_late) {
        done(data, &(Error){"an earlier reload still hangs; restart the exporter"});
        return;
    }
    reloader->wanted = setup_hold(setup);
    reloader->done = done;
    reloader->data = data;
    start_wanted(reloader);
}

static void on_retry(void *data) {
    Reloader *reloader = data;
    if (reloader->current || reloader->done ||
        start_transaction(reloader, reloader->runner->setup, AT_RETRY) < 0)
        reloader->retry.due_ns = monotonic_ns() + reloader->retry_pause_ns;
}

void reloader_open(Reloader *reloader, Runner *runner) {
    *reloader =
        (Reloader){.runner = runner, .retry = {.fd = -1, .fire = on_retry, .data = reloader}};
    loop_add(runner->context.loop, &reloader->retry);
}

void reloader_close(Reloader *reloader) {
    if (reloader->runner)
        loop_remove(reloader->runner->context.loop, &reloader->retry);
    setup_release(&reloader->wanted);
}
