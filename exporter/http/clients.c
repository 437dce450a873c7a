#include "exporter/http/clients.h"

#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <microhttpd.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory_limit.h"
#include "base/text.h"

// A peer that has called close() looks like one that is only done sending, until we send.
typedef enum { PEER_OPEN, PEER_DONE_SENDING, PEER_GONE } Peer;

static Peer socket_peer(int fd) {
    struct pollfd polled = {.fd = fd, .events = POLLRDHUP};
    if (poll(&polled, 1, 0) <= 0)
        return PEER_OPEN;
    return polled.revents & (POLLHUP | POLLERR) ? PEER_GONE : PEER_DONE_SENDING;
}

uint64_t socket_written_bytes(int fd) {
    struct tcp_info info = {0};
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info.tcpi_bytes_sent - info.tcpi_bytes_retrans + info.tcpi_notsent_bytes;
}

// The memory that its send queue takes.
static size_t socket_queued_bytes(int fd) {
    uint32_t memory[SK_MEMINFO_VARS] = {0};
    getsockopt(fd, SOL_SOCKET, SO_MEMINFO, memory, &(socklen_t){sizeof memory});
    return memory[SK_MEMINFO_WMEM_QUEUED];
}

// Without a limit, the kernel takes megabytes for a peer that reads nothing.
static void socket_limit_unsent(int fd, size_t bytes) {
    setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){(int)bytes}, sizeof(int));
}

// Otherwise the kernel goes on holding what was never read.
static void socket_discard_on_close(int fd) {
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
}

enum { MAX_UNREAD_BYTES = 128 << 20, SOCKETS_PER_BUDGET = 256, MAX_PACKET_BYTES = 64 << 10 };

// Idle ones outlast common scrape intervals, so that Prometheus keeps its connection. The time for
// waiting applies only to a client that has closed its side.
static const uint64_t stage_seconds[] = {
    [CLIENT_ASKING] = 10, [CLIENT_WAITING] = 5, [CLIENT_READING] = 60, [CLIENT_IDLE] = 150};

void clients_init(Clients *clients, Limits *limits, Watch *traffic) {
    uint64_t share = memory_limit_bytes() / 4;
    *clients = (Clients){
        .limits = limits, .traffic = traffic, .max_unread_bytes = MIN(share, MAX_UNREAD_BYTES)};
    TAILQ_INIT(&clients->list);
}

static size_t max_unsent_bytes(const Clients *clients) {
    return clients->max_unread_bytes / SOCKETS_PER_BUDGET;
}

static void unlist(Client *client) {
    Clients *clients = client->clients;
    if (client->stage == CLIENT_DROPPED)
        return;
    TAILQ_REMOVE(&clients->list, client, link);
    clients->count--;
    clients->limits->kinds[LIMIT_CONNECTIONS].holding = 0;
    clients->unread_bytes -= client->socket_bytes;
    Body *body = client->current.body;
    if (client->stage == CLIENT_READING && body && --body->readers == 0)
        clients->unread_bytes -= body->bytes.capacity;
    client->stage = CLIENT_DROPPED;
}

static void enlist(Client *client, ClientStage stage) {
    Clients *clients = client->clients;
    TAILQ_INSERT_TAIL(&clients->list, client, link);
    clients->count++;
    clients->limits->kinds[LIMIT_CONNECTIONS].holding =
        clients->count >= clients->limits->max_connections;
    clients->unread_bytes += client->socket_bytes;
    Body *body = client->current.body;
    if (stage == CLIENT_READING && body && body->readers++ == 0)
        clients->unread_bytes += body->bytes.capacity;
    client->stage = stage;
    client->deadline_ns = monotonic_ns() + stage_seconds[stage] * NS_PER_SECOND;
}

void client_advance(Client *client, ClientStage stage) {
    if (client->stage == CLIENT_DROPPED)
        return;
    unlist(client);
    enlist(client, stage);
}

// A connection that is suspended straight after a read is read again when it resumes, and closed
// if the client has closed its side. After one call without an answer, libmicrohttpd reads no more.
void client_pause(Client *client) {
    if (client->current.has_paused) {
        MHD_suspend_connection(client->connection);
        client->is_suspended = true;
    }
    client->current.has_paused = true;
}

void client_resume(Client *client) {
    if (!client->is_suspended)
        return;
    MHD_resume_connection(client->connection);
    client->clients->traffic->due_ns = monotonic_ns();
    client->is_suspended = false;
}

static void disconnect(Client *client) {
    shutdown(client->fd, SHUT_RDWR);
    client_resume(client);
    unlist(client);
    if (!client->current.is_being_sent)
        body_hold(&client->current.body, NULL);
}

void client_drop(Client *client) {
    if (client->stage == CLIENT_DROPPED)
        return;
    if (client->stage == CLIENT_READING || socket_queued_bytes(client->fd) > 0)
        socket_discard_on_close(client->fd);
    if (client->stage != CLIENT_IDLE || monotonic_ns() < client->deadline_ns)
        client->clients->limits->kinds[LIMIT_CONNECTIONS].dropped++;
    disconnect(client);
}

static void send_status(const Client *client, const char *status) {
    char text[128];
    snprintf(text, sizeof text, "HTTP/1.1 %s\r\nConnection: close\r\nContent-Length: 0\r\n\r\n",
             status);
    gnutls_session_t session = client_tls_session(client);
    if (session)
        gnutls_record_send(session, text, strlen(text));
    else
        send(client->fd, text, strlen(text), MSG_NOSIGNAL | MSG_DONTWAIT);
}

void client_refuse(Client *client, const char *status) {
    send_status(client, status);
    disconnect(client);
}

Client *clients_add(Clients *clients, struct MHD_Connection *connection, int fd) {
    Client *client = calloc(1, sizeof *client);
    if (!client)
        return NULL;
    if (clients->count >= clients->limits->max_connections)
        client_drop(TAILQ_FIRST(&clients->list));
    *client = (Client){.clients = clients, .connection = connection, .fd = fd};
    socket_limit_unsent(fd, max_unsent_bytes(clients));
    enlist(client, CLIENT_ASKING);
    return client;
}

void client_end_request(Client *client) {
    Exchange *current = &client->current;
    http_requeue(&current->request, NULL);
    client_advance(client, CLIENT_IDLE);
    body_hold(&current->body, NULL);
    arena_free(&current->arena);
    *current = (Exchange){0};
}

void client_remove(Client *client) {
    client_end_request(client);
    unlist(client);
    rules_hold(&client->rules, NULL);
    free(client);
}

static void set_socket_bytes(Client *client, size_t bytes) {
    client->clients->unread_bytes -= client->socket_bytes;
    client->clients->unread_bytes += bytes;
    client->socket_bytes = bytes;
}

// Bytes that were handed to the kernel count as unread until it is asked, which happens only when
// room is short.
static void measure_sockets(Clients *clients) {
    Client *client = NULL;
    TAILQ_FOREACH (client, &clients->list, link)
        if (client->stage != CLIENT_READING && client->socket_bytes > 0)
            set_socket_bytes(client, socket_queued_bytes(client->fd));
}

static void make_room_for(const Client *reader) {
    Clients *clients = reader->clients;
    // However large one answer is, it can be sent, and to several clients.
    size_t room = MAX(clients->max_unread_bytes,
                      reader->current.body->bytes.capacity + clients->max_unread_bytes / 2);
    if (clients->unread_bytes > room)
        measure_sockets(clients);
    Client *other = TAILQ_FIRST(&clients->list);
    while (other != reader && clients->unread_bytes > room) {
        Client *next = TAILQ_NEXT(other, link);
        if (other->socket_bytes > 0)
            client_drop(other);
        other = next;
    }
}

void client_start_reading(Client *client, Body *body) {
    body_hold(&client->current.body, body);
    client_advance(client, CLIENT_READING);
    client_resume(client);
    if (!body)
        return;
    size_t socket_room = max_unsent_bytes(client->clients) + MAX_PACKET_BYTES;
    set_socket_bytes(client, MIN(client->socket_bytes + body->bytes.length, socket_room));
    make_room_for(client);
}

bool client_has_closed(const Client *client) {
    return socket_peer(client->fd) != PEER_OPEN;
}

void clients_drop_late(Clients *clients) {
    uint64_t now_ns = monotonic_ns();
    for (Client *client = TAILQ_FIRST(&clients->list), *next; client; client = next) {
        next = TAILQ_NEXT(client, link);
        bool is_late = client->deadline_ns <= now_ns;
        if (client->stage == CLIENT_WAITING) {
            // libmicrohttpd doesn't watch a suspended connection.
            Peer peer = socket_peer(client->fd);
            if (peer == PEER_GONE || (peer == PEER_DONE_SENDING && is_late))
                disconnect(client);
        } else if (is_late && client->stage == CLIENT_ASKING && !client_tls_session(client)) {
            client_refuse(client, "408 Request Timeout");
            clients->limits->kinds[LIMIT_CONNECTIONS].dropped++;
        } else if (is_late) {
            client_drop(client);
        }
    }
}

const char *client_header(const Client *client, const char *name) {
    return MHD_lookup_connection_value(client->connection, MHD_HEADER_KIND, name);
}

gnutls_session_t client_tls_session(const Client *client) {
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(client->connection, MHD_CONNECTION_INFO_GNUTLS_SESSION);
    return info ? info->tls_session : NULL;
}
