// `check-config`: by the time it runs, the file has been loaded and checked.
#include "base/log.h"
#include "collectors/core/probes/listed.h"
#include "collectors/core/registry.h"
#include "exporter/commands/commands.h"

// Only a warning, since the config may be for another host.
static int warn_of_probes(const Setup *setup, Error *error) {
    CLEANUP(arena_free) Arena arena = {0};
    EventList probes = {0};
    TRY(registry_list_probes(&arena, &setup->config, &setup->catalog, &probes, error));
    FOR_EACH (probe, probes) {
        Event placed;
        Error reason;
        if (probe_look_up(&arena, &setup->config, &setup->catalog, probe, &placed, &reason) < 0)
            log_warn("%s: %s wouldn't count here: %s", probe->origin, probe->text, reason.message);
        else if (placed.encodings.count == 0)
            log_info("%s: %s isn't checked, since no process matches the target %s", probe->origin,
                     probe->text, probe->probe->process.text);
    }
    return 0;
}

int command_check_config(App *app, UNUSED WordList operands, Error *error) {
    TRY(warn_of_probes(app->setup, error));
    CLEANUP(buffer_free) Buffer output = {0};
    if (config_print(&app->setup->config, &output) < 0)
        return FAIL_NO_MEMORY(error);
    return command_print(&output, error);
}
