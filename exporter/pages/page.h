// A page while it is written, right after a reading.
//
// All markup is in the templates, exporter/pages/files/*.html. A line <!-- part NAME --> begins a
// part, in which {{field}} stands for a value, and {{url:field}} for one that is percent-encoded.
// Every value is escaped, so no name from the host can become markup.
#pragma once

#include "collectors/profile/collector.h"
#include "exporter/http/message.h"
#include "exporter/pages/usage.h"

// What the pages are made from.
typedef struct {
    const Runner *runner;
    const Timeline *timeline;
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
    Moment moment;
    uint64_t kernel_now_ns; // the same moment, on the samples' clock
    Span minute;
    const char *parts; // its own template
    LabelList fields;  // that every part may use
    Arena arena;
    Buffer *out;
} Page;

Page page_open(const PageSource *source, const char *template, HttpResponse *response);

// Marks the text as failed if memory ran out on the way.
void page_close(Page *page);

// Appends a part of the page's template, or of common.html. Values must be UTF-8.
void page_add_part(Page *page, const char *name, LabelList fields);
#define PAGE_ADD(page, name, ...) page_add_part(page, name, LABELS({"", NULL}, __VA_ARGS__))

// These texts last as long as the page. page_utf8 makes any bytes UTF-8, as label values are.
const char *page_utf8(Page *page, const char *bytes);
const char *page_name(Page *page, const Workload *workload);
const char *page_duration(Page *page, double seconds);

// A dash for NAN.
const char *page_amount(Page *page, double value);
const char *page_count(Page *page, double value);
const char *page_percent(Page *page, double share);

// For an attribute.
const char *page_number(Page *page, double value);

// The length of the last minute, which is a whole number of intervals.
const char *page_window(Page *page);

// Those that are served and have their names.
typedef VECTOR(const Workload *) WorkloadList;
WorkloadList page_workloads(Page *page);

static inline const char *cgroup_label(const Workload *workload) {
    return labels_value(workload->subject.labels, "cgroup");
}

// The last one of that name, or "".
const char *request_argument(const HttpRequest *request, const char *name);
