#include "exporter/http/tls.h"

#include <gnutls/x509.h>

#include "base/log.h"
#include "base/text.h"

static const char *const go_ciphers[] = {"AES_128_GCM_SHA256",       "AES_256_GCM_SHA384",
                                         "CHACHA20_POLY1305_SHA256", "AES_128_CBC_SHA",
                                         "AES_256_CBC_SHA",          NULL};
static const char *const ciphers[] = {"AES-128-GCM", "AES-256-GCM", "CHACHA20-POLY1305",
                                      "AES-128-CBC", "AES-256-CBC"};

typedef enum { ECDHE_RSA, ECDHE_ECDSA, PLAIN_RSA, ONLY_TLS_1_3 } KeyExchange;

static int parse_suite(Word suite, KeyExchange *exchange, Error *error) {
    static const char *const prefixes[] = {"TLS_ECDHE_RSA_WITH_", "TLS_ECDHE_ECDSA_WITH_",
                                           "TLS_RSA_WITH_", "TLS_"};
    for (*exchange = ECDHE_RSA; *exchange <= ONLY_TLS_1_3; ++*exchange) {
        int cipher = text_index(text_after(suite.text, prefixes[*exchange]) ?: "", go_ciphers);
        if (cipher >= 0)
            return cipher;
    }
    return FAIL(error, -EINVAL,
                "%s: the cipher suite '%s' is unknown or insecure; use one such as "
                "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
                suite.origin, suite.text);
}

// Returns how many of the listed suites have that exchange.
static int add_ciphers(const TlsConfig *config, KeyExchange wanted, Buffer *priority,
                       Error *error) {
    int count = 0;
    FOR_EACH (suite, config->cipher_suites) {
        KeyExchange exchange = ONLY_TLS_1_3;
        int cipher = parse_suite(*suite, &exchange, error);
        TRY(cipher);
        if (exchange == wanted)
            buffer_printf(priority, ":+%s", ciphers[cipher]);
        else if (exchange == PLAIN_RSA)
            log_warn("%s: %s has no forward secrecy, and is offered only where no other suite fits",
                     suite->origin, suite->text);
        count += exchange == wanted;
    }
    return count;
}

// GnuTLS crosses its exchanges with its ciphers, so only one exchange keeps to the list exactly.
// Returns 0 if nothing is left for the versions before 1.3.
static int add_suites(const TlsConfig *config, bool has_rsa_key, Buffer *priority, Error *error) {
    int count = add_ciphers(config, has_rsa_key ? ECDHE_RSA : ECDHE_ECDSA, priority, error);
    const char *exchange = has_rsa_key ? ":+ECDHE-RSA" : ":+ECDHE-ECDSA";
    if (count == 0 && has_rsa_key && (count = add_ciphers(config, PLAIN_RSA, priority, error)))
        exchange = ":+RSA";
    buffer_add_text(priority, exchange);
    for (size_t i = 0; (count == 0 || config->min_version == TLS_1_3) && i < ARRAY_SIZE(ciphers);
         i++)
        buffer_printf(priority, ":+%s", ciphers[i]);
    return config->cipher_suites.count == 0 ? 1 : count;
}

static int add_curves(const TlsConfig *config, Buffer *priority, Error *error) {
    static const char *const go_curves[] = {"X25519", "CurveP256", "CurveP384", "CurveP521", NULL};
    static const char *const curves[] = {"X25519", "SECP256R1", "SECP384R1", "SECP521R1"};
    for (size_t i = 0; config->curve_preferences.count == 0 && i < ARRAY_SIZE(curves); i++)
        buffer_printf(priority, ":+GROUP-%s", curves[i]);
    FOR_EACH (curve, config->curve_preferences) {
        int index = text_index(curve->text, go_curves);
        if (index < 0)
            return FAIL(
                error, -EINVAL,
                "%s: unknown curve '%s'; the choices are: X25519, CurveP256, CurveP384, CurveP521",
                curve->origin, curve->text);
        buffer_printf(priority, ":+GROUP-%s", curves[index]);
    }
    return 0;
}

int tls_priority(const TlsConfig *config, bool has_rsa_key, Buffer *priority, Error *error) {
    // Like Go, it signs with a key whose certificate names only other uses.
    buffer_add_text(
        priority,
        "NORMAL:%DEBUG_ALLOW_KEY_USAGE_VIOLATIONS:-VERS-ALL:-KX-ALL:-CIPHER-ALL:-GROUP-ALL");
    int suites = add_suites(config, has_rsa_key, priority, error);
    TRY(suites);
    TRY(add_curves(config, priority, error));
    if (suites == 0 && config->max_version < TLS_1_3)
        return FAIL(error, -EINVAL, "%s: none of the cipher suites fits the server's key; add one",
                    config->cipher_suites.items[0].origin);
    // TLS 1.3 has no CBC, and a handshake that has chosen it doesn't fall back.
    bool fits_1_3 =
        strstr(buffer_string(priority), "-GCM") || strstr(buffer_string(priority), "-POLY");
    for (int version = (int)MIN(config->max_version, fits_1_3 ? TLS_1_3 : TLS_1_2);
         version >= (suites ? (int)config->min_version : TLS_1_3); version--)
        buffer_printf(priority, ":+VERS-TLS1.%d", version);
    buffer_add_text(priority, config->prefer_server_cipher_suites ? ":%SERVER_PRECEDENCE" : "");
    return priority->failed ? FAIL_NO_MEMORY(error) : 0;
}

static gnutls_datum_t datum_of(const Pem *pem) {
    return (gnutls_datum_t){(unsigned char *)pem->text.text, (unsigned)strlen(pem->text.text)};
}

static const char *origin_of(const Pem *pem) {
    return pem->file.origin ?: pem->text.origin;
}

static int load_trust(Tls *tls, Error *error) {
    const Pem *ca = &tls->config->client_ca;
    ClientAuth auth = tls->config->client_auth;
    if (auth != CLIENT_UNASKED && auth != CLIENT_VERIFIED)
        log_warn("with this client_auth_type, clients need no certificate from a trusted CA; only "
                 "RequireAndVerifyClientCert keeps others out");
    if (auth < CLIENT_VERIFIED_IF_GIVEN)
        return 0;
    if (!pem_is_given(ca)) {
        log_warn("without a client_ca_file, any CA that this host trusts can vouch for a client");
        gnutls_certificate_set_x509_system_trust(tls->credentials);
        return 0;
    }
    gnutls_datum_t text = datum_of(ca);
    int count = gnutls_certificate_set_x509_trust_mem(tls->credentials, &text, GNUTLS_X509_FMT_PEM);
    if (count <= 0)
        return FAIL(error, -EINVAL, "%s: the client CA holds no certificate; give one in PEM",
                    origin_of(ca));
    return 0;
}

static bool has_rsa_key(const Tls *tls) {
    gnutls_x509_privkey_t key = NULL;
    if (gnutls_certificate_get_x509_key(tls->credentials, 0, &key) < 0)
        return false;
    int algorithm = gnutls_x509_privkey_get_pk_algorithm(key);
    gnutls_x509_privkey_deinit(key);
    return algorithm == GNUTLS_PK_RSA || algorithm == GNUTLS_PK_RSA_PSS;
}

// A certificate that names no uses allows all.
static bool may_sign(const Tls *tls) {
    gnutls_datum_t der;
    gnutls_x509_crt_t certificate = NULL;
    unsigned usage = 0;
    bool names_uses = gnutls_certificate_get_crt_raw(tls->credentials, 0, 0, &der) == 0 &&
                      gnutls_x509_crt_init(&certificate) == 0 &&
                      gnutls_x509_crt_import(certificate, &der, GNUTLS_X509_FMT_DER) == 0 &&
                      gnutls_x509_crt_get_key_usage(certificate, &usage, NULL) == 0;
    gnutls_x509_crt_deinit(certificate);
    return !names_uses || usage & GNUTLS_KEY_DIGITAL_SIGNATURE;
}

// Only before TLS 1.3 can GnuTLS be told to overlook the key usage.
static int check_key_usage(const Tls *tls, Error *error) {
    const unsigned *versions = NULL; // the highest first
    int count = gnutls_priority_protocol_list(tls->priority, &versions);
    if (count < 1 || versions[0] != GNUTLS_TLS1_3 || may_sign(tls))
        return 0;
    Error problem;
    error_format(
        &problem,
        "%s: TLS 1.3 needs digitalSignature in the certificate's key usage; issue it again "
        "with that",
        origin_of(&tls->config->cert));
    if (count == 1)
        return FAIL(error, -EINVAL, "%s, or allow TLS12 and a cipher suite for it",
                    problem.message);
    log_warn("%s. Until then only TLS 1.2 works, and not with every client", problem.message);
    return 0;
}

int tls_load(Tls *tls, const TlsConfig *config, Error *error) {
    *tls = (Tls){.config = config};
    if (!pem_is_given(&config->cert))
        return 0;
    if (gnutls_certificate_allocate_credentials(&tls->credentials) < 0)
        return FAIL_NO_MEMORY(error);
    gnutls_datum_t cert = datum_of(&config->cert);
    gnutls_datum_t key = datum_of(&config->key);
    int result =
        gnutls_certificate_set_x509_key_mem(tls->credentials, &cert, &key, GNUTLS_X509_FMT_PEM);
    if (result < 0)
        return FAIL(error, -EINVAL,
                    "%s: can't use the certificate and key: %s Give a matching pair in PEM, "
                    "without a passphrase",
                    origin_of(&config->cert), gnutls_strerror(result));
    TRY(load_trust(tls, error));
    CLEANUP(buffer_free) Buffer priority = {0};
    TRY(tls_priority(config, has_rsa_key(tls), &priority, error));
    result = gnutls_priority_init(&tls->priority, buffer_string(&priority), NULL);
    if (result < 0)
        return FAIL(error, -EINVAL,
                    "%s: GnuTLS refuses the versions, suites or curves: %s Allow more of them",
                    origin_of(&config->cert), gnutls_strerror(result));
    return check_key_usage(tls, error);
}

void tls_free(Tls *tls) {
    if (tls->priority)
        gnutls_priority_deinit(tls->priority);
    if (tls->credentials)
        gnutls_certificate_free_credentials(tls->credentials);
}
