// The HTTP server. It runs on the event loop, and so do its handlers; answer.h is their side.
#pragma once

#include <microhttpd.h>

#include "base/loop.h"
#include "exporter/http/admission.h"

// libmicrohttpd's memory for a connection: the request's line and headers, and the answer's.
enum { MAX_HEADER_BYTES = 32 << 10 };

typedef struct {
    Admission admission;
    HttpHandler *handler;
    void *handler_data;
} Requests;

enum MHD_Result request_serve(void *data, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_size, void **has_headers);

enum { MAX_LISTENERS = 16 };

typedef struct HttpServer {
    Loop *loop;
    Limits *limits;
    Policy *policy;
    HttpHandler *handler;
    void *handler_data;
    struct MHD_Daemon *daemon;
    Clients clients;
    Requests requests;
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

// The caller fills in the first five fields. The server takes over the sockets.
int http_start(HttpServer *server, const int *sockets, size_t count, Error *error);

// Cancels the requests that still wait.
void http_stop(HttpServer *server);
