// The server's certificate, and the check of its clients'. libmicrohttpd would load a certificate
// only once and never check a client's, so handshake.c sets up each session.
#pragma once

#include <gnutls/gnutls.h>

#include "config/web.h"

typedef struct {
    const TlsConfig *config;
    gnutls_certificate_credentials_t credentials; // NULL without TLS
    gnutls_priority_t priority;
} Tls;

// Each Pem of the config must have its text. Call tls_free either way.
int tls_load(Tls *tls, const TlsConfig *config, Error *error);
void tls_free(Tls *tls);

// Before the handshake. The Tls must outlive the session, or last until tls_admits gives it
// another.
bool tls_prepare(const Tls *tls, gnutls_session_t session);

// Whether the session's client is one that this Tls accepts, now.
bool tls_admits(const Tls *tls, gnutls_session_t session);

// Turns Go's names for versions, cipher suites and curves into a GnuTLS priority string.
int tls_priority(const TlsConfig *config, bool has_rsa_key, Buffer *priority, Error *error);
