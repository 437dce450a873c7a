// The web config in force. Its files are read again for every TLS connection and every request, so
// that a renewed certificate or a removed user counts at once. Such a refresh is a job: one runs at
// a time, and all who asked before it began share it.
#pragma once

#include "base/file.h"
#include "exporter/http/tls.h"

// One version of the web config and of the files that it names. Once loaded it never changes, so a
// job may read it; only the loop's thread counts its users.
typedef struct {
    Arena arena;
    size_t users; // connections that began under it keep it alive
    WebConfig config;
    Tls tls;
    NameList files;
    Buffer contents; // of the files, one after the other
} WebRules;

// Makes `*held` the given rules, or none.
void rules_hold(WebRules **held, WebRules *rules);

typedef struct {
    const char *path; // NULL without a file
    WebRules *rules;  // the last good ones
    Error problem;    // while there is one, every request is refused
    Arena arena;
    NameList files; // that were read at the start

    struct Refresh *refresh; // the one that runs, or NULL
    // Refreshes are numbered from 1.
    uint64_t last_wanted;
    uint64_t last_ended;
    void (*on_refreshed)(void *data); // after each refresh, and never within policy_request_refresh
    void *data;

    double tokens; // of the rate limit
    uint64_t tokens_ns;
} Policy;

// Call policy_close either way, once no job runs.
int policy_open(Policy *policy, const char *path, Error *error);
void policy_close(Policy *policy);

// The number of a refresh that begins no earlier than now. It may have ended already.
uint64_t policy_request_refresh(Policy *policy);

static inline bool policy_is_refreshed(const Policy *policy, uint64_t refresh) {
    return refresh <= policy->last_ended;
}

bool policy_take_token(Policy *policy);
