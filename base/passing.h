// Passes a descriptor to another process, with a message, over a Unix socket.
#pragma once

#include <stddef.h>

// `fd` may be -1 for none. It never waits.
int passing_send(int socket, const void *message, size_t size, int fd);

// Waits for a message of that size; -EPIPE once the other side is gone. `fd` becomes -1 without
// one.
int passing_receive(int socket, void *message, size_t size, int *fd);

// The same for the result of opening something: a descriptor, or a negative errno.
int passing_send_opened(int socket, int opened);
int passing_receive_opened(int socket);
