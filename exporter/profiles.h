// Requests for profiles. Each is a window of the history; one that lies ahead just waits, and costs
// nothing meanwhile. One profile is written at a time, so many requests take no more memory than
// one.
#pragma once

#include "collectors/profile/collector.h"
#include "exporter/http/answer.h"

#define PROFILES_PATH "/debug/pprof/"

typedef struct {
    const Runner *runner;
    HttpQueue waiting;
    HttpQueue served; // the one whose profile a worker packs, unless its client has left
    bool is_packing;
    Watch watch;
} Profiles;

void profiles_open(Profiles *profiles, const Runner *runner);
void profiles_add(Profiles *profiles, HttpRequest *request);

// An error in the form that `go tool pprof` prints.
void profiles_refuse(HttpRequest *request, unsigned status, const char *message);

// /-/targets: Prometheus's HTTP service discovery, with a profile target for each workload.
// Pyroscope and Parca let a target's labels override a sample's, so this is how a profile gets its
// workload's name there.
void profile_targets_serve(const Runner *runner, HttpRequest *request);
