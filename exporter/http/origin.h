// Who sent a request that has been admitted.
#pragma once

#include "exporter/http/message.h"

// Whether its connection was made to the address of this listening socket.
bool http_came_through(const HttpRequest *request, int listener);

bool http_uses_tls(const HttpRequest *request);

// Whether it came from loopback, names loopback as its Host, and has no header of a proxy. The Host
// keeps out a web page whose own name was made to resolve to loopback.
bool http_is_local(const HttpRequest *request);

// Whether the web config checked its password, or verified its certificate.
bool http_is_authenticated(const HttpRequest *request);
