#include "exporter/http/answer.h"

#include <microhttpd.h>

#include "base/text.h"
#include "exporter/formats/gzip.h"
#include "exporter/http/clients.h"
#include "exporter/http/message.h"
#include "exporter/http/negotiate.h"

// NULL when memory runs out.
static Body *choose_body(const Client *client, HttpResponse *response) {
    if (!response->plain)
        response->plain = body_create(&response->text);
    if (!response->plain || response->status != MHD_HTTP_OK || response->is_for_pprof ||
        !negotiate_gzip(client_header(client, MHD_HTTP_HEADER_ACCEPT_ENCODING)))
        return response->plain;
    CLEANUP(buffer_free) Buffer packed = {0};
    if (!response->gzipped && gzip_compress(&response->plain->bytes, &packed) == 0)
        response->gzipped = body_create(&packed);
    return response->gzipped ?: response->plain;
}

void http_respond(HttpRequest *request, HttpResponse *response) {
    Client *client = client_of_request(request);
    Exchange *current = &client->current;
    http_requeue(request, NULL);
    if (client->stage == CLIENT_DROPPED)
        return;
    Body *body = choose_body(client, response);
    if (body) {
        current->status = response->status;
        current->content_type = response->content_type;
        current->allow = response->allow;
        current->is_for_pprof = response->is_for_pprof;
        current->is_page = response->is_page;
        current->is_gzipped = body == response->gzipped;
    } else {
        current->status = MHD_HTTP_SERVICE_UNAVAILABLE;
    }
    client_start_reading(client, body);
}

void http_response_free(HttpResponse *response) {
    buffer_free(&response->text);
    body_hold(&response->plain, NULL);
    body_hold(&response->gzipped, NULL);
}

void http_answer(HttpRequest *request, unsigned status, const char *message) {
    CLEANUP(http_response_free) HttpResponse response = {.status = status};
    text_add_utf8(&response.text, message);
    buffer_add_char(&response.text, '\n');
    http_respond(request, &response);
}

void http_defer(HttpRequest *request, HttpQueue *queue, const void *note, size_t size) {
    Client *client = client_of_request(request);
    request->note = arena_alloc(&client->current.arena, size);
    if (!request->note) {
        http_answer(request, MHD_HTTP_SERVICE_UNAVAILABLE, "out of memory");
        return;
    }
    memcpy(request->note, note, size);
    http_requeue(request, queue);
    client_advance(client, CLIENT_WAITING);
}

bool http_may_be_abandoned(const HttpRequest *request) {
    return client_has_closed(client_of_request(request));
}
