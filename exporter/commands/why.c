// The command `why`: measures for a while with all collectors, and prints what /why would.
#include "exporter/why.h"
#include "base/clock.h"
#include "base/text.h"
#include "exporter/commands/commands.h"
#include "exporter/commands/once_progress.h"
#include "exporter/readiness.h"

static void do_nothing(UNUSED void *data) {
}

// A signal ends this wait and any later one.
static void wait_until(Loop *loop, uint64_t due_ns) {
    Watch timer = {.fd = -1, .due_ns = due_ns, .fire = do_nothing};
    loop_add(loop, &timer);
    while (timer.due_ns && !loop->stopped)
        loop_turn(loop);
    loop_remove(loop, &timer);
}

static void take(App *app) {
    app_read_now(app); // which waits for the stacks
    recorder_take(&app->diagnosis.recorder);
    stall_recorder_take_now(&app->diagnosis.stall_recorder);
}

int command_why(App *app, WordList operands, Error *error) {
    TRY(app_start(app, error));
    Error problem;
    if (!readiness_check(&app->runner, &problem))
        return FAIL(error, -EIO, "%s", problem.message);
    Diagnosis *diagnosis = &app->diagnosis;
    diagnosis_open(diagnosis, &app->runner);
    ProgressLine progress = {.duration_ns = app->options->duration_ns};
    progress_start(&progress, &app->loop);
    // The cgroups of those that lose time in the first part are read before and after the rest.
    uint64_t end_ns = monotonic_ns() + app->options->duration_ns;
    wait_until(&app->loop, monotonic_ns() + app->options->duration_ns / 3);
    take(app);
    wait_until(&app->loop, end_ns);
    progress_stop(&progress);
    take(app);
    recorder_end_interval(&diagnosis->recorder, 0);

    Why why = {.diagnosis = diagnosis,
               .query.is_alone = true,
               .is_json = app->options->format == OUTPUT_JSON,
               .may_see_stacks = true};
    FOR_EACH (word, operands)
        query_add_words(&why.query, text_as_utf8(&why.arena, word->text), &why.arena);
    CLEANUP(buffer_free) Buffer output = {0};
    int result = why_write(&why, &output, error);
    arena_free(&why.arena);
    TRY(result);
    return command_print(&output, error);
}
