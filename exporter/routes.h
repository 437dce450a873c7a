// What each path answers.
#pragma once

#include "exporter/profiles.h"
#include "exporter/reloads.h"
#include "exporter/scrapes.h"

typedef struct {
    App *app;
    Scrapes scrapes;
    Reloads reloads;
    Profiles profiles;
    int pprof_socket; // the listener of --web.pprof-address, or -1
} Routes;

// They must outlive the app, since a reading or a reload may end as it closes.
void routes_open(Routes *routes, App *app, int pprof_socket);

// An HttpHandler whose data is the Routes.
void routes_handle(void *data, HttpRequest *request);
