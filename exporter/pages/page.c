#include "exporter/pages/page.h"

#include <ctype.h>
#include <math.h>

#include "base/clock.h"
#include "base/text.h"
#include "exporter/pages/assets.h"

#define PART_MARK "<!-- part "
#define DASH "\u2013"

void page_open(Page *page, const PageSource *source, const char *template, HttpResponse *response) {
    const Timeline *timeline = &source->diagnosis->timeline;
    response->status = 200;
    response->content_type = "text/html; charset=utf-8";
    response->is_page = true;
    *page = (Page){.source = source,
                   .context = &source->runner->context,
                   .profiler = profiler_of(source->runner),
                   .timeline = timeline,
                   .now = timeline->intervals[timeline->open].end,
                   .kernel_now_ns = kernel_monotonic_ns(),
                   .minute = timeline_before(timeline, timeline->open + 1, MINUTE_SECONDS),
                   .at = "",
                   .parts = assets_find(template),
                   .out = &response->text};
    page->wording = diagnosis_wording(source->diagnosis, source->may_see_stacks, &page->arena);
    page->common[0] = (Label){"and_at", ""};
    page->common[1] = (Label){"node", why_node(&page->arena)};
}

void page_go_back(Page *page, double time) {
    const Timeline *timeline = page->timeline;
    size_t end = timeline->open + 1;
    while (end > 0 && timeline->intervals[end - 1].start >= time)
        end--;
    page->kernel_now_ns -= MIN((uint64_t)((page->now - time) * 1e9), page->kernel_now_ns);
    page->now = time;
    page->minute = timeline_before(timeline, end, MINUTE_SECONDS);
}

int page_read_query(Page *page, const HttpRequest *request, Error *error) {
    TRY(why_read_query(page->source->diagnosis, request, &page->query, &page->arena, error));
    if (page->query.at == 0 || page->query.at >= page->now)
        return 0;
    page_go_back(page, page->query.at);
    page->at = request_argument(request, "at");
    page->common[0].value = page_argument(page, "at", page->at);
    return 0;
}

void page_add_head(Page *page, const char *title, const char *present) {
    const char *time = words_of_time(&page->wording, page->now);
    PAGE_ADD(page, "head", {"title", title}, {"version", EXPORTER_VERSION},
             {"metrics", page->source->telemetry_path}, {"at", page->at},
             {"query", page->at[0] ? "?at=" : ""});
    if (page->is_snapshot)
        buffer_printf(page->out, "<style>\n%s</style>", assets_find("pages.css"));
    const char *shown = arena_printf(&page->arena, "%.10s %s", time, page_clock(page, page->now));
    PAGE_ADD(page, "stamp", {"time", time}, {"shown", shown}, {"version", EXPORTER_VERSION});
    PAGE_ADD(page, page->at[0] ? "past" : "present", {"shown", shown}, {"present", present});
}

bool page_measures(const Page *page, Kind kind) {
    for (size_t i = page->minute.first; i < page->minute.end; i++)
        if (page->timeline->intervals[i].measured >> kind & 1)
            return true;
    return false;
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
        if (isalnum((unsigned char)*text) || strchr("/-._~:", *text))
            buffer_add_char(out, *text);
        else
            buffer_printf(out, "%%%02X", (unsigned char)*text);
    }
}

const char *page_argument(Page *page, const char *name, const char *value) {
    CLEANUP(buffer_free) Buffer encoded = {0};
    add_percent_encoded(&encoded, value);
    page->arena.failed |= encoded.failed;
    return arena_printf(&page->arena, "&%s=%s", name, buffer_string(&encoded));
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
        value = find_field((LabelList){page->common, ARRAY_SIZE(page->common)}, name, length);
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
    const char *text = page->is_snapshot ? find_part(assets_find("snapshot.html"), name) : NULL;
    if (!text)
        text = find_part(page->parts, name) ?: find_part(assets_find("common.html"), name);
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

const char *page_utf8(Page *page, const char *bytes) {
    return text_as_utf8(&page->arena, bytes);
}

const char *page_duration(Page *page, double seconds) {
    return words_of_duration(&page->arena, seconds);
}

const char *page_unix_time(Page *page, double time) {
    return arena_printf(&page->arena, "%.3f", time + page->timeline->unix_offset);
}

const char *page_clock(Page *page, double time) {
    return words_of_clock(&page->wording, time);
}

const char *page_amount(Page *page, double value) {
    return isnan(value) ? DASH : words_of_amount(&page->arena, value);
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
    return isnan(share) ? DASH : words_of_share(&page->arena, share);
}

const char *page_number(Page *page, double value) {
    return arena_printf(&page->arena, "%.5g", isnan(value) ? 0 : value);
}

const char *page_window(Page *page) {
    if (page->minute.end == 0)
        return page_duration(page, 0);
    const Interval *intervals = page->timeline->intervals;
    return page_duration(page,
                         intervals[page->minute.end - 1].end - intervals[page->minute.first].start);
}

const char *request_argument(const HttpRequest *request, const char *name) {
    const char *value = "";
    FOR_EACH (argument, request->arguments)
        if (text_equal(argument->name, name))
            value = argument->value;
    return value;
}

bool asks_for_snapshot(const HttpRequest *request) {
    return text_equal(request_argument(request, "format"), "snapshot");
}
