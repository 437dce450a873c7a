// The command `why`: measures for a while with all collectors, and prints what /why would.
#include "exporter/why.h"
#include "base/text.h"
#include "exporter/commands/commands.h"
#include "exporter/commands/once_progress.h"
#include "exporter/readiness.h"

int command_why(App *app, WordList operands, Error *error) {
    TRY(app_start(app, error));
    Error problem;
    if (!readiness_check(&app->runner, &problem))
        return FAIL(error, -EIO, "%s", problem.message);
    Diagnosis *diagnosis = &app->diagnosis;
    diagnosis_open(diagnosis, &app->runner);
    ProgressLine progress = {.duration_ns = app->options->duration_ns};
    progress_start(&progress, &app->loop);
    app_wait(app, app->options->duration_ns);
    progress_stop(&progress);
    app_read_now(app); // which waits for the stacks
    recorder_take(&diagnosis->recorder);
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
