// The requests for a reload, by POST and by SIGHUP. One reload runs at a time. Requests that arrive
// meanwhile share the next one, since the running one may have read the file before they changed
// it. A change of the host's PMUs, as when a driver is loaded, takes its turn among them.
#pragma once

#include "exporter/app.h"
#include "exporter/http/answer.h"

typedef struct {
    App *app;
    HttpQueue waiting; // for the next reload
    HttpQueue served;  // by the one that is under way
    bool is_wanted;
    bool is_reloading;
    bool is_rescan; // of the PMUs alone
    Watch start;
    Watch poll_pmus;
    uint64_t tried_pmus; // the checksum of the last rescan, which may have failed
} Reloads;

// From here on SIGHUP reloads.
void reloads_open(Reloads *reloads, App *app);

// Answers the request later. The reload takes place even if its client hangs up.
void reloads_add(Reloads *reloads, HttpRequest *request);
