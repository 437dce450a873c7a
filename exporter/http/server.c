#include "http/server.h"

#include <microhttpd.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "http/gzip.h"
#include "http/listen.h"
#include "http/negotiate.h"

// Longer than common scrape intervals, so that Prometheus keeps its connection.
enum { IDLE_TIMEOUT_SECONDS = 150 };

typedef struct Listener Listener;

typedef struct {
    Arena arena;
    HttpRequest request;
} ParsedRequest;

static enum MHD_Result add_argument(void *data, UNUSED enum MHD_ValueKind kind, const char *key,
                                    const char *value) {
    ParsedRequest *parsed = data;
    ARENA_APPEND(&parsed->arena, parsed->request.arguments, (Label){key, value ? value : ""});
    return MHD_YES;
}

static const char *header(struct MHD_Connection *connection, const char *name) {
    return MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
}

static bool add_header(struct MHD_Response *reply, const char *name, const char *value) {
    return !value || MHD_add_response_header(reply, name, value) == MHD_YES;
}

static enum MHD_Result send_response(struct MHD_Connection *connection, HttpResponse *response) {
    Buffer *body = &response->body;
    if (body->failed) {
        buffer_free(body);
        *response = (HttpResponse){.status = MHD_HTTP_SERVICE_UNAVAILABLE};
        buffer_add_text(body, "out of memory\n");
    }
    bool gzipped = response->status == MHD_HTTP_OK &&
                   negotiate_gzip(header(connection, MHD_HTTP_HEADER_ACCEPT_ENCODING)) &&
                   gzip_in_place(body) == 0;
    struct MHD_Response *reply =
        MHD_create_response_from_buffer_with_free_callback(body->length, body->data, free);
    if (!reply) {
        buffer_free(body);
        return MHD_NO;
    }
    bool complete = add_header(reply, MHD_HTTP_HEADER_CONTENT_TYPE,
                               response->content_type ?: "text/plain; charset=utf-8") &&
                    add_header(reply, MHD_HTTP_HEADER_CONTENT_ENCODING, gzipped ? "gzip" : NULL) &&
                    add_header(reply, MHD_HTTP_HEADER_VARY, "Accept, Accept-Encoding") &&
                    add_header(reply, MHD_HTTP_HEADER_ALLOW, response->allow);
    enum MHD_Result result =
        complete ? MHD_queue_response(connection, response->status, reply) : MHD_NO;
    MHD_destroy_response(reply);
    return result;
}

static enum MHD_Result on_request(void *data, struct MHD_Connection *connection, const char *path,
                                  const char *method, UNUSED const char *version,
                                  UNUSED const char *upload, size_t *upload_size, void **started) {
    // An answer in the first call, or before the body is consumed, would end keep-alive.
    if (!*started || *upload_size > 0) {
        *started = connection;
        *upload_size = 0;
        return MHD_YES;
    }
    const HttpServer *server = data;
    ParsedRequest parsed = {
        .request = {method, path, header(connection, MHD_HTTP_HEADER_ACCEPT), {0}}};
    MHD_get_connection_values(connection, MHD_GET_ARGUMENT_KIND, add_argument, &parsed);
    HttpResponse response = {.status = MHD_HTTP_OK, .body.failed = parsed.arena.failed};
    if (!parsed.arena.failed)
        server->handler(server->handler_data, &parsed.request, &response);
    arena_free(&parsed.arena);
    return send_response(connection, &response);
}

static size_t connections_per_listener(const HttpServer *server) {
    return MAX(server->limits->max_connections / server->listener_count, 1);
}

static void run_daemon(void *data) {
    Listener *listener = data;
    HttpServer *server = listener->server;
    MHD_run(listener->daemon);
    size_t open =
        MHD_get_daemon_info(listener->daemon, MHD_DAEMON_INFO_CURRENT_CONNECTIONS)->num_connections;
    limits_hold(server->limits, &server->held_by,
                open >= connections_per_listener(server) ? LIMIT_CONNECTIONS : LIMIT_NONE);
    MHD_UNSIGNED_LONG_LONG timeout_ms = 0;
    bool has_timeout = MHD_get_timeout(listener->daemon, &timeout_ms) == MHD_YES;
    listener->watch.due_ns =
        monotonic_ns() + (has_timeout ? MIN(timeout_ms, 1000) : 1000) * NS_PER_MS;
}

static int start_listener(HttpServer *server, Listener *listener, int socket, Error *error) {
    char address[sizeof(ListenAddress) + 4];
    listen_describe(socket, address, sizeof address);
    // epoll, because select() can't hold descriptors from 1024 up and the events take thousands.
    listener->daemon = MHD_start_daemon(
        MHD_USE_EPOLL, 0, NULL, NULL, on_request, server, MHD_OPTION_LISTEN_SOCKET, socket,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)connections_per_listener(server),
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_TIMEOUT_SECONDS, MHD_OPTION_END);
    if (!listener->daemon)
        return FAIL(error, last_error(), "can't serve HTTP on %s: %s", address, strerror(errno));
    int epoll_fd = MHD_get_daemon_info(listener->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    listener->server = server;
    listener->watch = (Watch){epoll_fd, monotonic_ns(), run_daemon, listener};
    loop_add(server->loop, &listener->watch);
    log_info("listening on %s", address);
    return 0;
}

int http_start(HttpServer *server, const int *sockets, size_t count, Error *error) {
    server->listener_count = count;
    for (size_t i = 0; i < count; i++)
        TRY(start_listener(server, &server->listeners[i], sockets[i], error));
    return 0;
}

void http_stop(HttpServer *server) {
    for (size_t i = 0; i < server->listener_count && server->listeners[i].daemon; i++) {
        loop_remove(server->loop, &server->listeners[i].watch);
        MHD_stop_daemon(server->listeners[i].daemon);
    }
    server->listener_count = 0;
}
