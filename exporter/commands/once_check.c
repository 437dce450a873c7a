#include "exporter/commands/once_check.h"

#include "collectors/process/collector.h"

static bool is_counting(const EventStatus *status) {
    return status->state == STATE_COUNTING || status->state == STATE_USER_ONLY;
}

static bool serves_series(const Instance *instance) {
    FOR_EACH (declared, instance->families)
        FOR_EACH_SERVED (series, (*declared)->family)
            if (!(*declared)->family->is_withheld)
                return true;
    return false;
}

static bool measures(const Instance *instance, bool by_name) {
    if (!instance->is_running || !serves_series(instance))
        return false;
    FOR_EACH (status, instance->statuses.entries)
        if (is_counting(*status) && !(by_name && (*status)->is_default))
            return true;
    return false;
}

// Fails if the collector doesn't run, or an event has at least that severity.
static int find_cause(const Instance *instance, Severity least, Error *error) {
    if (!instance->is_running)
        return FAIL(error, -ENODATA, "nothing is counted: %s collector: %s",
                    instance->type->section.name, instance->failure.message);
    FOR_EACH (status, instance->statuses.entries)
        if (!is_counting(*status) && status_severity(*status) >= least)
            return FAIL(error, -ENODATA, "nothing is counted: %s: %s: %s", (*status)->event,
                        event_state_names[(*status)->state], (*status)->reason);
    return 0;
}

int check_host_is_counted(const Runner *runner, bool by_name, Error *error) {
    FOR_EACH_INSTANCE (instance, runner)
        if (measures(instance, by_name))
            return 0;
    // Without privilege the other collectors fail too, but it is the targets that were wanted.
    const Instance *processes = runner_instance(runner, &process_collector);
    if (processes && processes->is_running && status_any_counts(&processes->statuses) &&
        !serves_series(processes))
        return FAIL(error, -ENODATA,
                    "nothing is counted: no process of any target could be measured; check the "
                    "targets, or start the program with 'once -- COMMAND'");
    FOR_EACH_INSTANCE (instance, runner)
        TRY(find_cause(instance, FAILURE, error));
    for (size_t i = 0; i < MAX_COLLECTORS; i++)
        if (runner->results[i] < 0)
            return FAIL(error, -ENODATA, "nothing is counted: %s collector: %s; see the log above",
                        runner->instances[i]->type->section.name, strerror(-runner->results[i]));
    return 0;
}

int check_command_can_be_counted(const Runner *runner, Error *error) {
    const Instance *instance = runner_instance(runner, &process_collector);
    if (instance->is_running && status_any_counts(&instance->statuses))
        return 0;
    TRY(find_cause(instance, NOTE, error));
    return FAIL(error, -ENODATA, "nothing is counted: the config has no events; name some with -e");
}
