// The open connections, and the bounds on their number, their time and their memory.
// libmicrohttpd's own timeout measures only silence, so a client that trickles would stay for ever.
#pragma once

#include <sys/queue.h>

#include "base/loop.h"
#include "collectors/core/store/limits.h"
#include "exporter/http/message.h"
#include "exporter/http/policy.h"

typedef enum {
    CLIENT_ASKING,  // until its request has been admitted
    CLIENT_WAITING, // for a handler that answers later
    CLIENT_READING,
    CLIENT_IDLE,
    CLIENT_DROPPED,
} ClientStage;

// One request and its answer.
typedef struct {
    HttpRequest request;
    Arena arena;
    uint64_t written_before; // to the socket, when the request began
    size_t upload_bytes;

    uint64_t refresh; // of the web config, by number; 0 until it has asked for one
    bool awaits_refresh;
    bool has_token; // of the rate limit
    bool awaits_password_check;
    bool password_was_checked;
    bool has_paused;

    unsigned status;
    const char *content_type;
    const char *allow;
    Body *body; // NULL if memory ran out
    bool is_gzipped;
    bool is_for_pprof;
    bool is_page;
    bool is_being_sent; // so libmicrohttpd points into the body
} Exchange;

typedef struct Client {
    TAILQ_ENTRY(Client) link;
    struct Clients *clients;
    struct MHD_Connection *connection;
    int fd;
    WebRules *rules;
    ClientStage stage;
    uint64_t deadline_ns;
    size_t socket_bytes; // what the kernel may be holding for it
    bool is_suspended;
    Exchange current;
} Client;

typedef struct Clients {
    Limits *limits;
    Watch *traffic;            // runs libmicrohttpd
    TAILQ_HEAD(, Client) list; // by when they entered their stage; without the dropped
    size_t count;
    size_t unread_bytes; // in bodies and in sockets
    size_t max_unread_bytes;
} Clients;

static inline Client *client_of_request(const HttpRequest *request) {
    return (Client *)((const char *)request - offsetof(Client, current.request));
}

void clients_init(Clients *clients, Limits *limits, Watch *traffic);

// Makes room by dropping whoever has done nothing for longest. NULL when memory runs out.
Client *clients_add(Clients *clients, struct MHD_Connection *connection, int fd);
void client_remove(Client *client);

// Drops those whose time is up, and those that hung up while they waited.
void clients_drop_late(Clients *clients);

// Starts the stage's time.
void client_advance(Client *client, ClientStage stage);

// Too many bytes waiting to be read cost the earliest readers their connections.
void client_start_reading(Client *client, Body *body);

// Cancels the request if it still waits for its handler, and forgets it.
void client_end_request(Client *client);

// libmicrohttpd finds the connection closed when it next runs. client_refuse first sends a
// status, such as "414 URI Too Long", past the library.
void client_drop(Client *client);
void client_refuse(Client *client, const char *status);

// From the request's callback: it isn't called again until client_resume.
void client_pause(Client *client);
void client_resume(Client *client);

bool client_has_closed(const Client *client);
const char *client_header(const Client *client, const char *name);

// NULL without TLS.
gnutls_session_t client_tls_session(const Client *client);

// All that was ever written to the socket; 0 if the kernel doesn't say.
uint64_t socket_written_bytes(int fd);
