// Accepts connections itself and hands them to libmicrohttpd, which would otherwise need a daemon
// for each socket, spin without descriptors, and stop accepting when it is full.
#include "exporter/http/server.h"

#include <microhttpd.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "exporter/http/answer.h"
#include "exporter/http/clients.h"
#include "exporter/http/listen.h"

enum {
    MAX_UPLOAD_BYTES = 64 << 10,
    // libmicrohttpd's memory for a connection: the request's line and headers, and the answer's.
    MAX_HEADER_BYTES = 32 << 10,
};

// Only the exporter's own files, nothing inline, and no script may turn text into markup. A policy
// in the web config is sent too, and a browser enforces both.
#define PAGE_POLICY                                                                                \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src "        \
    "'self'; form-action 'self'; base-uri 'none'; require-trusted-types-for 'script'"

// NULL for one that is dropped.
static Client *client_of(struct MHD_Connection *connection) {
    Client *client =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    return client && client->stage != CLIENT_DROPPED ? client : NULL;
}

static bool add_header(struct MHD_Response *reply, const char *name, const char *value) {
    return !value || !value[0] || MHD_add_response_header(reply, name, value) == MHD_YES;
}

static bool add_headers(struct MHD_Response *reply, const Exchange *current,
                        const Settings *configured) {
    FOR_EACH (setting, *configured)
        if (!add_header(reply, setting->name.text, setting->value.text))
            return false;
    return add_header(reply, MHD_HTTP_HEADER_CONTENT_TYPE,
                      current->content_type ?: "text/plain; charset=utf-8") &&
           add_header(reply, MHD_HTTP_HEADER_VARY, "Accept, Accept-Encoding") &&
           add_header(reply, MHD_HTTP_HEADER_ALLOW, current->allow) &&
           add_header(reply, "X-Go-Pprof", current->is_for_pprof ? "1" : NULL) &&
           add_header(reply, "Content-Security-Policy", current->is_page ? PAGE_POLICY : NULL) &&
           // Or Back would show old figures as if they had just come.
           add_header(reply, "Cache-Control", current->is_page ? "no-store" : NULL) &&
           add_header(reply, MHD_HTTP_HEADER_CONNECTION,
                      current->status == MHD_HTTP_FORBIDDEN ? "close" : NULL) &&
           add_header(reply, MHD_HTTP_HEADER_WWW_AUTHENTICATE,
                      current->status == MHD_HTTP_UNAUTHORIZED
                          ? "Basic realm=\"perf_event_exporter\""
                          : NULL) &&
           add_header(reply, MHD_HTTP_HEADER_CONTENT_ENCODING, current->is_gzipped ? "gzip" : NULL);
}

static enum MHD_Result send_answer(const Policy *policy, Client *client) {
    static char no_memory[] = "out of memory\n";
    Exchange *current = &client->current;
    Buffer bytes = {.data = no_memory, .length = strlen(no_memory)};
    if (current->body)
        bytes = current->body->bytes;
    struct MHD_Response *reply =
        MHD_create_response_from_buffer(bytes.length, bytes.data, MHD_RESPMEM_PERSISTENT);
    if (reply) {
        current->is_being_sent =
            add_headers(reply, current, &policy->rules->config.http.headers) &&
            MHD_queue_response(client->connection, current->status, reply) == MHD_YES;
        MHD_destroy_response(reply);
    }
    if (current->is_being_sent)
        return MHD_YES;
    client_refuse(client, "503 Service Unavailable");
    return MHD_NO;
}

static enum MHD_Result add_argument(void *data, UNUSED enum MHD_ValueKind kind, const char *key,
                                    const char *value) {
    Exchange *current = data;
    ARENA_APPEND(&current->arena, current->request.arguments, (Label){key, value ? value : ""});
    return MHD_YES;
}

static void call_handler(const HttpServer *server, Client *client, const char *method,
                         const char *path) {
    Exchange *current = &client->current;
    current->request = (HttpRequest){.method = method,
                                     .path = path,
                                     .accept = client_header(client, MHD_HTTP_HEADER_ACCEPT),
                                     .host = client_header(client, MHD_HTTP_HEADER_HOST)};
    MHD_get_connection_values(client->connection, MHD_GET_ARGUMENT_KIND, add_argument, current);
    if (current->arena.failed)
        http_answer(&current->request, MHD_HTTP_SERVICE_UNAVAILABLE, "out of memory");
    else
        server->handler(server->handler_data, &current->request);
}

// libmicrohttpd 0.9 falls silent when the records of the query's arguments outgrow its memory.
static bool is_too_long(const char *target) {
    enum { RECORD_BYTES = 64, SPARE_BYTES = 512 };
    size_t bytes = strlen(target) + SPARE_BYTES;
    for (const char *mark = strchr(target, '?'); mark; mark = strchr(mark + 1, '&'))
        bytes += RECORD_BYTES;
    return bytes > MAX_HEADER_BYTES;
}

// libmicrohttpd calls request_begin, request_serve and request_end, in that order.
static void *request_begin(UNUSED void *data, const char *target,
                           struct MHD_Connection *connection) {
    Client *client = client_of(connection);
    if (!client)
        return NULL;
    client->current.written_before = socket_written_bytes(client->fd);
    if (target && is_too_long(target))
        client_refuse(client, "414 URI Too Long");
    return NULL;
}

static enum MHD_Result take_headers(const HttpServer *server, Client *client) {
    if (client->stage == CLIENT_IDLE)
        client_advance(client, CLIENT_ASKING);
    const char *length = client_header(client, MHD_HTTP_HEADER_CONTENT_LENGTH);
    if (!length || strtoull(length, NULL, 10) <= MAX_UPLOAD_BYTES)
        return MHD_YES;
    http_answer(&client->current.request, MHD_HTTP_CONTENT_TOO_LARGE,
                "a request's body may have 64 KiB at most");
    return send_answer(server->policy, client);
}

static enum MHD_Result skip_upload(Client *client, size_t *size) {
    client->current.upload_bytes += *size;
    *size = 0;
    if (client->current.upload_bytes <= MAX_UPLOAD_BYTES)
        return MHD_YES;
    client_refuse(client, "413 Content Too Large");
    return MHD_NO;
}

static enum MHD_Result request_serve(void *data, struct MHD_Connection *connection,
                                     const char *path, const char *method,
                                     UNUSED const char *version, UNUSED const char *upload,
                                     size_t *upload_size, void **has_headers) {
    HttpServer *server = data;
    Client *client = client_of(connection);
    if (!client)
        return MHD_NO;
    // An answer in the first call, or before the body is consumed, would end keep-alive.
    if (!*has_headers) {
        *has_headers = client;
        return take_headers(server, client);
    }
    if (*upload_size > 0)
        return skip_upload(client, upload_size);

    if (client->stage == CLIENT_ASKING && admission_grants(&server->admission, client))
        call_handler(server, client, method, path);
    if (client->stage == CLIENT_READING)
        return send_answer(server->policy, client);
    client_pause(client);
    return MHD_YES;
}

static void request_end(void *data, struct MHD_Connection *connection, UNUSED void **has_headers,
                        enum MHD_RequestTerminationCode code) {
    HttpServer *server = data;
    Client *client =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    if (!client)
        return;
    // Headers that barely fit leave libmicrohttpd 0.9 no room for those of any answer.
    if (code == MHD_REQUEST_TERMINATED_WITH_ERROR && client->stage != CLIENT_DROPPED &&
        socket_written_bytes(client->fd) == client->current.written_before)
        client_refuse(client, "431 Request Header Fields Too Large");
    if (server->admission.being_checked == client)
        server->admission.being_checked = NULL;
    client_end_request(client);
}

enum { MAX_ACCEPTS_AT_ONCE = 64 };
#define ACCEPT_PAUSE_NS (100 * NS_PER_MS)

static void on_connection(void *data, struct MHD_Connection *connection, void **context,
                          enum MHD_ConnectionNotificationCode code) {
    HttpServer *server = data;
    if (code == MHD_CONNECTION_NOTIFY_CLOSED) {
        if (*context)
            client_remove(*context);
        return;
    }
    int fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    Client *client = *context = clients_add(&server->clients, connection, fd);
    if (!client) {
        shutdown(fd, SHUT_RDWR);
        return;
    }
    rules_hold(&client->rules, server->policy->rules);
    const Tls *tls = &client->rules->tls;
    if (tls->credentials && !tls_prepare(tls, client_tls_session(client)))
        client_drop(client);
}

static void on_traffic(void *data) {
    HttpServer *server = data;
    server->traffic.due_ns = 0;
    MHD_run(server->daemon);
    while (admission_resume_next(&server->admission))
        MHD_run(server->daemon);
    uint64_t now_ns = monotonic_ns();
    MHD_UNSIGNED_LONG_LONG timeout_ms = 0;
    if (!server->traffic.due_ns && MHD_get_timeout(server->daemon, &timeout_ms) == MHD_YES)
        server->traffic.due_ns = now_ns + MIN(timeout_ms, 1000) * NS_PER_MS;
    if (server->clients.count > 0 && !server->deadlines.due_ns)
        server->deadlines.due_ns = now_ns + NS_PER_SECOND;
}

static void on_deadlines(void *data) {
    clients_drop_late(&((HttpServer *)data)->clients);
    on_traffic(data);
}

static bool accept_one(struct Listener *listener) {
    struct sockaddr_storage peer;
    socklen_t length = sizeof peer;
    int fd = accept4(listener->fd, (struct sockaddr *)&peer, &length, SOCK_NONBLOCK | SOCK_CLOEXEC);
    bool is_exhausted = fd < 0 && errno != EAGAIN && errno != ECONNABORTED;
    if (is_exhausted && !listener->is_exhausted)
        log_warn("can't accept connections: %s; trying again", strerror(errno));
    listener->is_exhausted = is_exhausted;
    listener->watch.fd = is_exhausted ? -1 : listener->fd;
    listener->watch.due_ns = is_exhausted ? monotonic_ns() + ACCEPT_PAUSE_NS : 0;
    if (fd < 0)
        return false;
    MHD_add_connection(listener->server->daemon, fd, (struct sockaddr *)&peer, length);
    on_traffic(listener->server);
    return true;
}

static void on_listener_ready(void *data) {
    struct Listener *listener = data;
    Policy *policy = listener->server->policy;
    // A handshake needs the current certificates. Meanwhile the kernel holds the connections.
    if (policy->rules->tls.credentials && !listener->refresh)
        listener->refresh = policy_request_refresh(policy);
    if (!policy_is_refreshed(policy, listener->refresh)) {
        listener->watch.fd = -1;
        return;
    }
    listener->refresh = 0;
    // Taking all that wait lets their scrapes share a reading.
    for (int i = 0; i < MAX_ACCEPTS_AT_ONCE; i++)
        if (!accept_one(listener))
            return;
}

static void on_refreshed(void *data) {
    HttpServer *server = data;
    Client *client = NULL;
    TAILQ_FOREACH (client, &server->clients.list, link)
        if (client->current.awaits_refresh)
            client_resume(client);
    for (size_t i = 0; i < server->listener_count; i++)
        if (server->listeners[i].refresh)
            server->listeners[i].watch.due_ns = monotonic_ns();
}

// libmicrohttpd starts only with a source of certificates, though each session gets its own.
static int offer_no_certificate(void) {
    return -1;
}

// epoll, because select() can't hold descriptors from 1024 up and the events take thousands.
static struct MHD_Daemon *start_daemon(HttpServer *server, bool has_tls) {
    unsigned flags = MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME;
    return MHD_start_daemon(
        flags | (has_tls ? MHD_USE_TLS : 0), 0, NULL, NULL, request_serve, server,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, server, MHD_OPTION_URI_LOG_CALLBACK,
        request_begin, server, MHD_OPTION_NOTIFY_COMPLETED, request_end, server,
        MHD_OPTION_CONNECTION_LIMIT, UINT_MAX, MHD_OPTION_CONNECTION_MEMORY_LIMIT,
        (size_t)MAX_HEADER_BYTES, has_tls ? MHD_OPTION_HTTPS_CERT_CALLBACK : MHD_OPTION_END,
        offer_no_certificate, MHD_OPTION_END);
}

int http_start(HttpServer *server, const int *sockets, size_t count, Error *error) {
    bool has_tls = server->policy->rules->tls.credentials;
    clients_init(&server->clients, server->limits, &server->traffic);
    server->admission = (Admission){.policy = server->policy, .clients = &server->clients};
    server->daemon = start_daemon(server, has_tls);
    if (!server->daemon)
        return FAIL(error, last_error(), "can't start the HTTP server: %s", strerror(errno));
    server->policy->on_refreshed = on_refreshed;
    server->policy->data = server;
    int epoll_fd = MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    server->traffic = (Watch){.fd = epoll_fd, .fire = on_traffic, .data = server};
    server->deadlines = (Watch){.fd = -1, .fire = on_deadlines, .data = server};
    loop_add(server->loop, &server->traffic);
    loop_add(server->loop, &server->deadlines);
    for (; server->listener_count < count; sockets++) {
        struct Listener *listener = &server->listeners[server->listener_count++];
        *listener = (struct Listener){
            .fd = *sockets,
            .watch = {.fd = *sockets, .fire = on_listener_ready, .data = listener},
            .server = server};
        loop_add(server->loop, &listener->watch);
        char address[sizeof(ListenAddress) + 4];
        listen_describe(*sockets, address, sizeof address);
        log_info("listening on %s%s", address, has_tls ? " with TLS" : "");
    }
    return 0;
}

void http_stop(HttpServer *server) {
    if (!server->daemon)
        return;
    for (size_t i = 0; i < server->listener_count; i++) {
        loop_remove(server->loop, &server->listeners[i].watch);
        close_fd(&server->listeners[i].fd);
    }
    loop_remove(server->loop, &server->traffic);
    loop_remove(server->loop, &server->deadlines);
    server->policy->on_refreshed = NULL;
    admission_close(&server->admission);
    Client *client = NULL;
    TAILQ_FOREACH (client, &server->clients.list, link)
        client_resume(client);
    MHD_stop_daemon(server->daemon);
}
