#include "exporter/http/message.h"

#include <stdlib.h>

Body *body_create(Buffer *bytes) {
    Body *body = bytes->failed ? NULL : calloc(1, sizeof *body);
    if (!body)
        return NULL;
    SWAP(body->bytes, *bytes);
    body->users = 1;
    return body;
}

void body_hold(Body **held, Body *body) {
    Body *before = *held;
    *held = body;
    if (body)
        body->users++;
    if (!before || --before->users > 0)
        return;
    buffer_free(&before->bytes);
    free(before);
}

void http_requeue(HttpRequest *request, HttpQueue *queue) {
    if (request->queue)
        TAILQ_REMOVE(request->queue, request, link);
    request->queue = queue;
    if (queue)
        TAILQ_INSERT_TAIL(queue, request, link);
}
