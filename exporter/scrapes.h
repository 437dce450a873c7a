// The requests for metrics and for pages. Those that wait at the same moment share one reading,
// which begins after the last of them has arrived and covers only what they ask for. Those that ask
// for the same metrics also share one body.
//
// The readings feed the diagnosis too. When none comes in time, it takes one of its own.
#pragma once

#include "exporter/app.h"
#include "exporter/http/answer.h"
#include "exporter/pages/page.h"

typedef struct {
    App *app;
    HttpQueue waiting; // for the next reading
    HttpQueue served;  // by the one that is under way
    bool is_reading;
    CollectorMask being_read;
    Watch start;
    Watch interval_due;
    Watch judging;
} Scrapes;

void scrapes_open(Scrapes *scrapes, App *app);

// What a request asks for: metrics in a format, or else a page.
typedef struct {
    CollectorMask wanted;
    const Format *format;
    PageWriter *write_page; // a page marks no series as delivered
    bool may_see_stacks;
    const char *stacks_refusal; // if not: why, and the remedy, as whole sentences
    uint64_t arrived_ns;        // set by scrapes_add
} Scrape;

// Answers the request later.
void scrapes_add(Scrapes *scrapes, HttpRequest *request, Scrape scrape);
