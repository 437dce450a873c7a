// What a handler is given, and what it answers with; see answer.h.
#pragma once

#include <sys/queue.h>

#include "base/buffer.h"
#include "collectors/core/store/labels.h"

// The bytes of an answer. Requests that get the same answer share them.
typedef struct {
    Buffer bytes;
    size_t users;   // it is freed with the last one
    size_t readers; // the users that count against the budget for unread answers
} Body;

// Takes the bytes, and leaves the buffer empty. NULL if they are incomplete or memory runs out.
// The caller is the first user.
Body *body_create(Buffer *bytes);

// Makes `*held` the given body, or none.
void body_hold(Body **held, Body *body);

// Requests that wait for their answers, in the order of arrival.
typedef TAILQ_HEAD(HttpQueue, HttpRequest) HttpQueue;

// It lasts until it has been answered or its client has hung up.
typedef struct HttpRequest {
    const char *method;
    const char *path;
    const char *accept;
    VECTOR(Label) arguments;
    const char *host; // or NULL

    HttpQueue *queue; // that it waits in, or NULL
    TAILQ_ENTRY(HttpRequest) link;
    void *note; // the handler's; see http_defer
} HttpRequest;

typedef struct {
    unsigned status;
    const char *content_type; // a constant; NULL for plain text
    const char *allow;        // a constant, for status 405
    bool is_for_pprof;        // a profile, which is compressed already, or an error about one
    bool is_page;             // it gets the pages' Content-Security-Policy
    Buffer text;
    // The server makes these from the text, once for all who get this response.
    Body *plain;
    Body *gzipped;
} HttpResponse;

typedef void HttpHandler(void *data, HttpRequest *request);

// Moves a request to the end of a queue; with NULL, out of the one that it is in.
void http_requeue(HttpRequest *request, HttpQueue *queue);
