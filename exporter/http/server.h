// The HTTP server. Handlers run on the event loop and fill a buffer, which is then sent without
// blocking, so a slow client stalls nobody.
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/loop.h"
#include "collectors/bounds.h"

enum { MAX_LISTENERS = 16 };

typedef struct {
    const char *method;
    const char *path;
    const char *accept;
    VECTOR(Label) arguments;
} HttpRequest;

typedef struct {
    unsigned status;
    const char *content_type;
    const char *allow; // for status 405
    Buffer body;
} HttpResponse;

typedef void HttpHandler(void *data, const HttpRequest *request, HttpResponse *response);

typedef struct {
    Loop *loop;
    Limits *limits;
    HttpHandler *handler;
    void *handler_data;
    LimitKind held_by;
    size_t listener_count;
    struct Listener {
        struct MHD_Daemon *daemon;
        Watch watch;
        void *server;
    } listeners[MAX_LISTENERS];
} HttpServer;

// The caller fills in the first four fields. The server takes over the sockets.
int http_start(HttpServer *server, const int *sockets, size_t count, Error *error);
void http_stop(HttpServer *server);
