#include "exporter/pages/page.h"

#include <ctype.h>
#include <math.h>

#include "base/text.h"
#include "collectors/core/workloads/naming.h"
#include "exporter/pages/assets.h"

#define PART_MARK "<!-- part "
#define DASH "\u2013"

Page page_open(const PageSource *source, const char *template, HttpResponse *response) {
    const Context *context = &source->runner->context;
    Moment moment = {.timeline = source->timeline,
                     .families = families_find(&context->store),
                     .now_ns = monotonic_ns(),
                     .unix_seconds = ns_to_seconds(clock_ns(CLOCK_REALTIME)),
                     .times = cpus_read_times(context->paths)};
    response->status = 200;
    response->content_type = "text/html; charset=utf-8";
    response->is_page = true;
    return (Page){.source = source,
                  .context = context,
                  .profiler = profiler_of(source->runner),
                  .moment = moment,
                  .kernel_now_ns = kernel_monotonic_ns(),
                  .minute = timeline_latest(source->timeline, MINUTE_NS, moment.now_ns),
                  .parts = assets_find(template),
                  .out = &response->text};
}

void page_close(Page *page) {
    page->out->failed |= page->arena.failed;
    arena_free(&page->arena);
}

static void add_escaped(Buffer *out, const char *text) {
    for (; *text; text++) {
        if (strchr("<>&\"'\r", *text))
            buffer_printf(out, "&#%d;", *text);
        else
            buffer_add_char(out, *text);
    }
}

static void add_percent_encoded(Buffer *out, const char *text) {
    for (; *text; text++) {
        if (isalnum((unsigned char)*text) || strchr("/-._~", *text))
            buffer_add_char(out, *text);
        else
            buffer_printf(out, "%%%02X", (unsigned char)*text);
    }
}

static const char *find_field(LabelList fields, const char *name, size_t length) {
    FOR_EACH (field, fields)
        if (strncmp(field->name, name, length) == 0 && field->name[length] == '\0')
            return field->value;
    return NULL;
}

static void add_field(Page *page, const char *place, LabelList fields) {
    const char *name = text_after(place, "url:") ?: place;
    size_t length = strcspn(name, "}");
    const char *value = find_field(fields, name, length) ?: find_field(page->fields, name, length);
    if (!value)
        page->out->failed = true;
    else if (name == place)
        add_escaped(page->out, value);
    else
        add_percent_encoded(page->out, value);
}

static const char *find_part(const char *parts, const char *name) {
    char mark[80];
    snprintf(mark, sizeof mark, PART_MARK "%s -->\n", name);
    const char *found = strstr(parts, mark);
    return found ? found + strlen(mark) : NULL;
}

void page_add_part(Page *page, const char *name, LabelList fields) {
    const char *text = find_part(page->parts, name) ?: find_part(assets_find("common.html"), name);
    if (!text) {
        page->out->failed = true;
        return;
    }
    const char *end = strstr(text, PART_MARK) ?: strchr(text, '\0');
    // A sentence may go on in the next part.
    while (end > text && end[-1] == '\n')
        end--;
    for (const char *place; (place = memmem(text, (size_t)(end - text), "{{", 2));) {
        buffer_add(page->out, text, (size_t)(place - text));
        add_field(page, place + 2, fields);
        text = place + strcspn(place, "}") + 2;
    }
    buffer_add(page->out, text, (size_t)(end - text));
}

static const char *keep(Page *page, Buffer *text) {
    page->arena.failed |= text->failed;
    return arena_printf(&page->arena, "%s", buffer_string(text));
}

const char *page_utf8(Page *page, const char *bytes) {
    CLEANUP(buffer_free) Buffer text = {0};
    text_add_utf8(&text, bytes);
    return keep(page, &text);
}

const char *page_name(Page *page, const Workload *workload) {
    CLEANUP(buffer_free) Buffer text = {0};
    naming_short_name(workload->subject.labels, &text);
    return keep(page, &text);
}

const char *page_duration(Page *page, double seconds) {
    if (seconds < 90)
        return arena_printf(&page->arena, "%.*f s", seconds < 1 ? 1 : 0, seconds);
    return arena_printf(&page->arena, "%.0f min", seconds / 60);
}

const char *page_amount(Page *page, double value) {
    if (isnan(value))
        return DASH;
    if (value == 0)
        return "0";
    if (value < 0.005)
        return "<0.01";
    if (value < 10)
        return arena_printf(&page->arena, "%.2f", value);
    if (value < 100)
        return arena_printf(&page->arena, "%.1f", value);
    return arena_printf(&page->arena, "%.0f", value);
}

const char *page_count(Page *page, double value) {
    if (isnan(value))
        return DASH;
    if (value > 0 && value < 1)
        return "<1";
    if (value < 1e4)
        return arena_printf(&page->arena, "%.0f", value);
    if (value < 1e6)
        return arena_printf(&page->arena, "%.0fk", value / 1e3);
    return arena_printf(&page->arena, "%.1fM", value / 1e6);
}

const char *page_percent(Page *page, double share) {
    if (isnan(share))
        return DASH;
    if (share > 0 && share < 0.005)
        return "<1%";
    return arena_printf(&page->arena, "%.0f%%", 100 * share);
}

const char *page_number(Page *page, double value) {
    return arena_printf(&page->arena, "%.5g", isnan(value) ? 0 : value);
}

const char *page_window(Page *page) {
    uint64_t start_ns = span_start_ns(&page->moment, page->minute);
    return page_duration(page, ns_to_seconds(page->moment.now_ns - start_ns));
}

WorkloadList page_workloads(Page *page) {
    const Workloads *workloads = page->context->workloads;
    WorkloadList list = {0};
    for (WorkloadState state = WORKLOAD_LIVE; workloads && state <= WORKLOAD_LINGERING; state++) {
        const Workload *workload = NULL;
        TAILQ_FOREACH (workload, &workloads->lists[state], link)
            if (workload->subject.labels)
                ARENA_APPEND(&page->arena, list, workload);
    }
    return list;
}

const char *request_argument(const HttpRequest *request, const char *name) {
    const char *value = "";
    FOR_EACH (argument, request->arguments)
        if (text_equal(argument->name, name))
            value = argument->value;
    return value;
}
