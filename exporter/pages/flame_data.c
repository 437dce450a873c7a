// What a flame graph draws: /workload/stacks?cgroup=PATH&sampler=NAME&last=5m. The answer is JSON,
// with the folded stacks of that window and the seconds that they cover. With `compare=1` it has
// those of the window before too, which ends exactly where the other begins.
#include "base/json.h"
#include "base/text.h"
#include "exporter/formats/profile.h"
#include "exporter/pages/details.h"

typedef struct {
    const ProfileInfo *info;
    const char *cgroup;
    uint64_t length_ns;
} FlameWindow;

static int add_window(Page *page, const FlameWindow *window, uint64_t until_ns, Error *error) {
    StackRows rows = {0};
    double seconds = details_select_samples(page, window->info, window->cgroup, until_ns,
                                            window->length_ns, &rows);
    CLEANUP(buffer_free) Buffer folded = {0};
    int result = folded_write(rows, &folded);
    if (result == -EFBIG)
        return FAIL(error, -EINVAL, "the stacks would be over 16 MiB; choose a shorter window");
    page->arena.failed |= result < 0;
    unsigned long long samples = 0;
    FOR_EACH (row, rows)
        samples += (*row)->count;
    buffer_printf(page->out, "{\"seconds\": %.3f, \"samples\": %llu, \"folded\": ", seconds,
                  samples);
    json_add_utf8(page->out, buffer_string(&folded));
    buffer_add_char(page->out, '}');
    return 0;
}

static int add_windows(Page *page, const HttpRequest *request, Error *error) {
    const Profiler *profiler = page->profiler;
    const char *sampler = request_argument(request, "sampler");
    const char *last = request_argument(request, "last");
    FlameWindow window = {.info = profiler ? profiler_find(profiler, sampler) : NULL,
                          .cgroup = request_argument(request, "cgroup")};
    if (!window.info)
        return FAIL(error, -ENOENT, "no sampler '%.64s' has stacks; load the page again", sampler);
    if (window.info->status->state != STATE_COUNTING)
        return FAIL(error, -ENOENT, "the sampler has stopped: %s", window.info->status->reason);
    if (!window.cgroup[0])
        return FAIL(error, -EINVAL, "give the workload as cgroup=PATH");
    if (text_to_duration(last, &window.length_ns) < 0 || window.length_ns == 0)
        return FAIL(error, -EINVAL, "last= takes a duration such as 30s or 5m, not '%.64s'", last);

    uint64_t now_ns = page->kernel_now_ns;
    buffer_add_text(page->out, "{\"now\": ");
    TRY(add_window(page, &window, now_ns, error));
    if (request_argument(request, "compare")[0]) {
        buffer_add_text(page->out, ",\n\"before\": ");
        TRY(add_window(page, &window, now_ns - MIN(window.length_ns, now_ns), error));
    }
    buffer_add_text(page->out, "}\n");
    return 0;
}

void flame_data_write(const PageSource *source, const HttpRequest *request,
                      HttpResponse *response) {
    CLEANUP(page_close) Page page;
    page_open(&page, source, "common.html", response);
    response->content_type = "application/json";
    Error error;
    int result = add_windows(&page, request, &error);
    if (result == 0)
        return;
    response->status = result == -ENOENT ? 404 : 400;
    response->content_type = NULL;
    response->text.length = 0;
    text_add_utf8(&response->text, error.message);
    buffer_add_char(&response->text, '\n');
}
