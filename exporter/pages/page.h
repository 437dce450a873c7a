// A page while it is written, right after a reading.
//
// All markup is in the templates, exporter/pages/files/*.html. A line <!-- part NAME --> begins a
// part, in which {{field}} stands for a value, and {{url:field}} for one that is percent-encoded.
// Every value is escaped, so no name from the host can become markup.
//
// Every part may use {{node}}, and {{and_at}}, which keeps a link in the past if the page is there.
#pragma once

#include "collectors/profile/collector.h"
#include "exporter/why.h"

// What the pages are made from.
typedef struct {
    const Runner *runner;
    const Diagnosis *diagnosis;
    const char *telemetry_path;
    bool may_see_stacks;
    const char *stacks_refusal; // if not: why, and the remedy, as whole sentences
} PageSource;

// It gives the response its status, type and text.
typedef void PageWriter(const PageSource *source, const HttpRequest *request,
                        HttpResponse *response);

PageWriter overview_write;
PageWriter workload_page_write;
PageWriter flame_data_write;

typedef struct {
    const PageSource *source;
    const Context *context;
    const Profiler *profiler; // or NULL
    const Timeline *timeline;
    Wording wording; // its arena is the page's
    Query query;
    const char *at;         // as it was asked for, if that is in the past; else ""
    bool is_snapshot;       // the parts of snapshot.html take the place of the others
    double now;             // the moment that it shows, on the timeline's clock
    uint64_t kernel_now_ns; // the same moment, on the samples' clock
    Span minute;            // that ends then
    const char *parts;      // its own template
    Label common[2];
    LabelList fields; // that every part may use
    Arena arena;
    Buffer *out;
} Page;

// It must stay at its address.
void page_open(Page *page, const PageSource *source, const char *template, HttpResponse *response);

// Takes the selectors and `at` of /why.
int page_read_query(Page *page, const HttpRequest *request, Error *error);

// Makes it show an earlier moment.
void page_go_back(Page *page, double time);

// All before the page's own parts: the navigation, the node and the time. After page_read_query.
// A page of the past links to `present`.
void page_add_head(Page *page, const char *title, const char *present);

// "&NAME=VALUE", for a link.
const char *page_argument(Page *page, const char *name, const char *value);

// Of a time on the timeline's clock: for `at=`, and as people read it.
const char *page_unix_time(Page *page, double time);
const char *page_clock(Page *page, double time);

// Marks the text as failed if memory ran out on the way.
void page_close(Page *page);

// Appends a part of the page's template, or of common.html. Values must be UTF-8.
void page_add_part(Page *page, const char *name, LabelList fields);
#define PAGE_ADD(page, name, ...) page_add_part(page, name, LABELS({"", NULL}, __VA_ARGS__))

// These texts last as long as the page. page_utf8 makes any bytes UTF-8, as label values are.
const char *page_utf8(Page *page, const char *bytes);
const char *page_duration(Page *page, double seconds);

// A dash for NAN.
const char *page_amount(Page *page, double value);
const char *page_count(Page *page, double value);
const char *page_percent(Page *page, double share);

// For an attribute.
const char *page_number(Page *page, double value);

// The length of the last minute, which is a whole number of intervals.
const char *page_window(Page *page);

static inline const char *cgroup_label(const Labels *labels) {
    return labels_value(labels, "cgroup");
}

// Whether some interval of the last minute has it.
bool page_measures(const Page *page, Kind kind);

// Instructions for each cycle, or NAN.
static inline double usage_ipc(const Usage *usage) {
    double instructions = usage->rates[KIND_INSTRUCTIONS];
    double cycles = usage->rates[KIND_CYCLES];
    return instructions > 0 && cycles > 0 ? instructions / cycles : NAN;
}

// The last one of that name, or "".
const char *request_argument(const HttpRequest *request, const char *name);

bool asks_for_snapshot(const HttpRequest *request);
