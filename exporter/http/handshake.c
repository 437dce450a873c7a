// Sets up each TLS session, checks its client, and tells the client and the log why a handshake
// fails. libmicrohttpd drops GnuTLS's error, so each cause is caught before it gets there.
#include <arpa/inet.h>
#include <ctype.h>
#include <gnutls/x509.h>
#include <netdb.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "exporter/http/tls.h"

enum { MAX_RECORD_BYTES = 16384, MESSAGE_HEADER_BYTES = 4 };

typedef enum {
    REFUSED_PLAIN_HTTP,
    REFUSED_VERSION,
    REFUSED_OFFER, // its cipher suites, curves or signatures
    REFUSED_NO_CERTIFICATE,
    REFUSED_CERTIFICATE,
    REFUSAL_KINDS,
} HandshakeRefusal;

// The side that receives may have been given another pointer; the side that sends has the socket.
static int socket_of(gnutls_session_t session) {
    int unused = 0;
    int fd = -1;
    gnutls_transport_get_int2(session, &unused, &fd);
    return fd;
}

// At most one line a minute for each kind, since any stranger can cause them.
static void log_refusal(gnutls_session_t session, HandshakeRefusal kind) {
    static const char *const causes[REFUSAL_KINDS] = {
        [REFUSED_PLAIN_HTTP] = "it sent plain HTTP; use https://, in Prometheus 'scheme: https'",
        [REFUSED_VERSION] = "it has no TLS version from 'min_version' to 'max_version'",
        [REFUSED_OFFER] = "nothing that it offers fits 'min_version', 'max_version', "
                          "'cipher_suites', 'curve_preferences' and the server's key",
        [REFUSED_NO_CERTIFICATE] = "it sent no certificate, and 'client_auth_type' requires one",
        [REFUSED_CERTIFICATE] = "its certificate has expired, is not a client's from "
                                "'client_ca_file', or has none of 'client_allowed_sans'",
    };
    static uint64_t quiet_until_ns[REFUSAL_KINDS];
    if (monotonic_ns() < quiet_until_ns[kind])
        return;
    quiet_until_ns[kind] = monotonic_ns() + 60 * NS_PER_SECOND;
    struct sockaddr_storage peer;
    socklen_t length = sizeof peer;
    char host[INET6_ADDRSTRLEN] = "a client";
    if (getpeername(socket_of(session), (struct sockaddr *)&peer, &length) == 0)
        getnameinfo((struct sockaddr *)&peer, length, host, sizeof host, NULL, 0, NI_NUMERICHOST);
    log_warn("TLS refused %s: %s. Others like it go unlogged for a minute", host, causes[kind]);
}

static ssize_t receive(gnutls_transport_ptr_t session, void *bytes, size_t size) {
    return recv(socket_of(session), bytes, size, 0);
}

static ssize_t receive_first(gnutls_transport_ptr_t session, void *bytes, size_t size) {
    static const char answer[] = "HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\n"
                                 "Content-Length: 35\r\nConnection: close\r\n\r\n"
                                 "this port speaks TLS; use https://\n";
    ssize_t count = receive(session, bytes, size);
    if (count <= 0)
        return count;
    gnutls_transport_set_pull_function(session, receive);
    // A method starts with a capital, and no TLS record does.
    if (!isupper(*(unsigned char *)bytes))
        return count;
    log_refusal(session, REFUSED_PLAIN_HTTP);
    // Closing with the request unread would reset the connection, and could lose the answer.
    char request[MAX_RECORD_BYTES];
    receive(session, request, sizeof request);
    send(socket_of(session), answer, strlen(answer), MSG_NOSIGNAL);
    return 0;
}

// Answers 400 if the client's first bytes are plain HTTP.
static void catch_plain_http(gnutls_session_t session) {
    gnutls_transport_ptr_t unused = NULL;
    gnutls_transport_ptr_t sender = NULL;
    gnutls_transport_get_ptr2(session, &unused, &sender);
    gnutls_transport_set_ptr2(session, session, sender);
    gnutls_transport_set_pull_function(session, receive_first);
}

static ssize_t replay(gnutls_transport_ptr_t data, void *bytes, size_t size) {
    gnutls_datum_t *rest = data;
    // The server has asked for a second hello, which is no failure.
    if (rest->size == 0) {
        errno = EAGAIN;
        return -1;
    }
    size = MIN(size, rest->size);
    memcpy(bytes, rest->data, size);
    rest->data += size;
    rest->size -= (unsigned)size;
    return (ssize_t)size;
}

static ssize_t discard(UNUSED gnutls_transport_ptr_t data, UNUSED const void *bytes, size_t size) {
    return (ssize_t)size;
}

static int stop_trial(UNUSED gnutls_session_t trial, UNUSED unsigned type, UNUSED unsigned when,
                      UNUSED unsigned is_incoming, UNUSED const gnutls_datum_t *message) {
    return GNUTLS_E_USER_ERROR;
}

// Plays the record to a session of our own, whose error we get to see. It stops before signing.
static int try_record(gnutls_datum_t record, const Tls *tls) {
    gnutls_session_t trial = NULL;
    if (gnutls_init(&trial, GNUTLS_SERVER | GNUTLS_NONBLOCK) < 0)
        return 0;
    gnutls_transport_set_ptr(trial, &record);
    gnutls_transport_set_pull_function(trial, replay);
    gnutls_transport_set_push_function(trial, discard);
    gnutls_handshake_set_hook_function(trial, GNUTLS_HANDSHAKE_CLIENT_HELLO, GNUTLS_HOOK_POST,
                                       stop_trial);
    int result = gnutls_priority_set(trial, tls->priority)
                     ?: gnutls_credentials_set(trial, GNUTLS_CRD_CERTIFICATE, tls->credentials)
                     ?: gnutls_handshake(trial);
    gnutls_deinit(trial);
    return result == GNUTLS_E_USER_ERROR || !gnutls_error_is_fatal(result) ? 0 : result;
}

// If we can't accept the ClientHello, sends the alert that says why, and ends the handshake.
static int check_hello(gnutls_session_t session, UNUSED unsigned type, UNUSED unsigned when,
                       UNUSED unsigned is_incoming, const gnutls_datum_t *hello) {
    unsigned message_size = MESSAGE_HEADER_BYTES + hello->size;
    if (message_size > MAX_RECORD_BYTES)
        return 0;
    // GnuTLS has taken off the record's header (a handshake, TLS 1.0) and the message's.
    const uint8_t record_header[] = {22, 3, 1, (uint8_t)(message_size >> 8), (uint8_t)message_size};
    const uint8_t message_header[] = {GNUTLS_HANDSHAKE_CLIENT_HELLO, 0, (uint8_t)(hello->size >> 8),
                                      (uint8_t)hello->size};
    CLEANUP(buffer_free) Buffer record = {0};
    buffer_add(&record, record_header, sizeof record_header);
    buffer_add(&record, message_header, sizeof message_header);
    buffer_add(&record, hello->data, hello->size);
    if (record.failed)
        return 0;
    int result = try_record((gnutls_datum_t){(unsigned char *)record.data, (unsigned)record.length},
                            gnutls_db_get_ptr(session));
    if (result == 0)
        return 0;
    bool is_version = result == GNUTLS_E_UNSUPPORTED_VERSION_PACKET;
    log_refusal(session, is_version ? REFUSED_VERSION : REFUSED_OFFER);
    gnutls_alert_send_appropriate(session, result);
    // Not the trial's error: after some, GnuTLS goes on as if it had read the hello, and crashes.
    return GNUTLS_E_USER_ERROR;
}

static bool is_allowed_name(const TlsConfig *config, int kind, const char *bytes, size_t size) {
    char address[INET6_ADDRSTRLEN];
    if (kind == GNUTLS_SAN_IPADDRESS && (size == 4 || size == 16))
        bytes = inet_ntop(size == 4 ? AF_INET : AF_INET6, bytes, address, sizeof address);
    else if ((kind != GNUTLS_SAN_DNSNAME && kind != GNUTLS_SAN_RFC822NAME &&
              kind != GNUTLS_SAN_URI) ||
             strlen(bytes) != size)
        return false;
    FOR_EACH (allowed, config->client_allowed_sans)
        if (text_equal(allowed->text, bytes))
            return true;
    return false;
}

static bool has_allowed_name(const TlsConfig *config, const gnutls_datum_t *der) {
    gnutls_x509_crt_t certificate = NULL;
    if (gnutls_x509_crt_init(&certificate) < 0)
        return false;
    bool is_allowed = false;
    int kind = gnutls_x509_crt_import(certificate, der, GNUTLS_X509_FMT_DER);
    for (unsigned i = 0; kind >= 0 && !is_allowed; i++) {
        char name[2048] = "";
        size_t size = sizeof name - 1;
        kind = gnutls_x509_crt_get_subject_alt_name(certificate, i, name, &size, NULL);
        is_allowed = is_allowed_name(config, kind, name, size);
    }
    gnutls_x509_crt_deinit(certificate);
    return is_allowed;
}

static bool is_trusted(gnutls_session_t session) {
    gnutls_typed_vdata_st purpose = {GNUTLS_DT_KEY_PURPOSE_OID,
                                     (unsigned char *)GNUTLS_KP_TLS_WWW_CLIENT, 0};
    unsigned flaws = 0;
    return gnutls_certificate_verify_peers(session, &purpose, 1, &flaws) == 0 && flaws == 0;
}

static bool is_accepted(const TlsConfig *config, gnutls_session_t session) {
    unsigned count = 0;
    const gnutls_datum_t *chain = gnutls_certificate_get_peers(session, &count);
    if (!chain || count == 0)
        return config->client_auth != CLIENT_ANY && config->client_auth != CLIENT_VERIFIED;
    return (config->client_auth < CLIENT_VERIFIED_IF_GIVEN || is_trusted(session)) &&
           (!config->client_allowed_sans.given || has_allowed_name(config, chain));
}

// libmicrohttpd has the session's own pointer, and no use for that of the session cache.
static bool adopt(const Tls *tls, gnutls_session_t session) {
    gnutls_db_set_ptr(session, (void *)tls);
    return gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, tls->credentials) == 0;
}

static int check_in_handshake(gnutls_session_t session) {
    const Tls *tls = gnutls_db_get_ptr(session);
    if (is_accepted(tls->config, session))
        return 0;
    bool has_certificate = gnutls_certificate_get_peers(session, &(unsigned){0});
    log_refusal(session, has_certificate ? REFUSED_CERTIFICATE : REFUSED_NO_CERTIFICATE);
    // Older versions have no alert for a missing certificate.
    bool is_missing = !has_certificate && gnutls_protocol_get_version(session) == GNUTLS_TLS1_3;
    gnutls_alert_send(session, GNUTLS_AL_FATAL,
                      is_missing ? GNUTLS_A_CERTIFICATE_REQUIRED : GNUTLS_A_BAD_CERTIFICATE);
    return GNUTLS_E_CERTIFICATE_ERROR;
}

bool tls_prepare(const Tls *tls, gnutls_session_t session) {
    catch_plain_http(session);
    gnutls_handshake_set_hook_function(session, GNUTLS_HANDSHAKE_CLIENT_HELLO, GNUTLS_HOOK_PRE,
                                       check_hello);
    if (tls->config->client_auth != CLIENT_UNASKED) {
        // With GNUTLS_CERT_REQUIRE, a client without one would be gone before we could tell it.
        gnutls_certificate_server_set_request(session, GNUTLS_CERT_REQUEST);
        gnutls_session_set_verify_function(session, check_in_handshake);
    }
    return adopt(tls, session) && gnutls_priority_set(session, tls->priority) == 0;
}

bool tls_admits(const Tls *tls, gnutls_session_t session) {
    return adopt(tls, session) && is_accepted(tls->config, session);
}
