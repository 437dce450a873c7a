// Turns Go's names for versions, cipher suites and curves into a GnuTLS priority string.
#pragma once

#include "config/web.h"

int tls_priority(const TlsConfig *config, bool has_rsa_key, Buffer *priority, Error *error);
