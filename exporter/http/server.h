// The HTTP server. It runs on the event loop, and so do its handlers; answer.h is their side.
#pragma once

#include "base/loop.h"
#include "exporter/http/admission.h"

enum { MAX_LISTENERS = 16 };

typedef struct HttpServer {
    // The caller sets these.
    Loop *loop;
    Limits *limits;
    Policy *policy;
    HttpHandler *handler;
    void *handler_data;

    struct MHD_Daemon *daemon;
    Clients clients;
    Admission admission;
    Watch traffic;
    Watch deadlines;
    size_t listener_count;
    struct Listener {
        int fd;
        Watch watch;
        uint64_t refresh; // of the web config, which its new connections wait for; or 0
        bool is_exhausted;
        struct HttpServer *server;
    } listeners[MAX_LISTENERS];
} HttpServer;

// The server takes over the sockets.
int http_start(HttpServer *server, const int *sockets, size_t count, Error *error);

// Cancels the requests that still wait.
void http_stop(HttpServer *server);
