#include "exporter/commands/once_progress.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/text.h"

#define ERASE_LINE "\033[K"
#define LONGEST_PAUSE_NS (60 * NS_PER_SECOND)

static bool is_in_background(void) {
    pid_t foreground = tcgetpgrp(STDERR_FILENO);
    return foreground > 0 && foreground != getpgrp();
}

// A command may write to the terminal too, and redrawing a line would wipe out its prompts. It gets
// whole lines, at ever longer intervals.
static bool can_redraw(const ProgressLine *progress) {
    return progress->runs == 0 && !text_equal(getenv("TERM"), "dumb");
}

static void draw(ProgressLine *progress, uint64_t elapsed_ns) {
    CLEANUP(buffer_free) Buffer line = {0};
    buffer_printf(&line, "measuring: %" PRIu64 "s", elapsed_ns / NS_PER_SECOND);
    if (progress->runs == 0) {
        buffer_add_text(&line, " of ");
        text_add_duration(&line, progress->duration_ns);
    } else if (progress->runs > 1) {
        buffer_printf(&line, ", run %" PRIu64 " of %" PRIu64, progress->run, progress->runs);
    }
    // With the cursor at the start of the line, a line of the log replaces it.
    progress->must_erase = can_redraw(progress);
    fprintf(stderr, "%s; Ctrl-C prints the totals so far%s", buffer_string(&line),
            progress->must_erase ? ERASE_LINE "\r" : "\n");
}

static void on_due(void *data) {
    ProgressLine *progress = data;
    uint64_t elapsed_ns = monotonic_ns() - progress->start_ns;
    if (progress->runs == 0 && elapsed_ns >= progress->duration_ns)
        return;
    if (!is_in_background())
        draw(progress, elapsed_ns);
    uint64_t whole_ns = elapsed_ns - elapsed_ns % NS_PER_SECOND;
    uint64_t pause_ns = can_redraw(progress) ? NS_PER_SECOND : MIN(whole_ns, LONGEST_PAUSE_NS);
    progress->watch.due_ns = progress->start_ns + whole_ns + pause_ns;
}

void progress_start(ProgressLine *progress, Loop *loop) {
    if (!isatty(STDERR_FILENO))
        return;
    progress->loop = loop;
    progress->start_ns = monotonic_ns();
    progress->watch = (Watch){
        .fd = -1, .due_ns = progress->start_ns + NS_PER_SECOND, .fire = on_due, .data = progress};
    loop_add(loop, &progress->watch);
}

void progress_stop(ProgressLine *progress) {
    if (progress->loop)
        loop_remove(progress->loop, &progress->watch);
    if (progress->must_erase)
        fputs(ERASE_LINE, stderr);
    progress->must_erase = false;
}
