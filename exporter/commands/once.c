// `once`: measures for a while, or until interrupted, and prints one exposition.
#include "base/clock.h"
#include "commands/commands.h"

static void stop(void *loop) {
    ((Loop *)loop)->stopped = true;
}

int command_once(App *app, UNUSED WordList operands, Error *error) {
    TRY(app_start(app, error));
    Watch timer = {-1, monotonic_ns() + app->options->duration_ns, stop, &app->loop};
    loop_add(&app->loop, &timer);
    loop_run(&app->loop);
    loop_remove(&app->loop, &timer);
    CLEANUP(buffer_free) Buffer output = {0};
    app_scrape(app, ALL_COLLECTORS, &format_text, &output);
    return command_print(&output, error);
}
