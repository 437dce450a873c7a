// HTTP clients for loopback.
#pragma once

#include <curl/curl.h>

#include "support/process.h"

typedef struct {
    long status; // 0 if there was no answer
    const char *headers;
    const char *body;
    size_t length;
    long new_connections;
} Reply;

// A handle that keeps its connection until the test ends.
CURL *http_client(void);
Reply http_request(CURL *client, const char *url, Arguments headers);

// On a connection of its own.
Reply http_get(const char *url, Arguments headers);

// A plain socket, with a tiny window if `is_slow`. The second is closed when the test ends.
int tcp_open(int port, bool is_slow);
int tcp_connect(int port, bool is_slow);
void tcp_send(int fd, const char *text);
// Waits for the next bytes; "" once the other side has closed.
const char *tcp_receive(int fd);
int free_port(void);
