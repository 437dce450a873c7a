// Listening sockets.
#pragma once

#include <netdb.h>
#include <stdbool.h>

#include "base/error.h"

typedef struct {
    char host[256]; // empty for all addresses
    char port[8];
} ListenAddress;

// Takes HOST:PORT, [IPV6]:PORT and :PORT.
int listen_parse(const char *text, ListenAddress *address, Error *error);

// Returns the descriptor. A failure names the flag with which to choose another address.
int listen_open(const char *text, const char *flag, Error *error);

// Whether the socket listens on just the address that listen_open would take for this text.
bool listen_is_on(int fd, const char *text);

// Whether the connection came in through this listening socket.
bool listen_has_accepted(int listener, int connection);

// The address that a socket is bound to, which tells the port when 0 was asked for.
void listen_describe(int fd, char *text, size_t size);
