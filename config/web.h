// The Prometheus web config file, as plain structs.
#pragma once

#include "config/config.h"

typedef enum {
    CLIENT_UNASKED,
    CLIENT_ASKED,
    CLIENT_ANY,
    CLIENT_VERIFIED_IF_GIVEN,
    CLIENT_VERIFIED
} ClientAuth;
typedef enum { TLS_1_0, TLS_1_1, TLS_1_2, TLS_1_3 } TlsVersion;

// PEM text, given in the file or in one of its own, which wins.
typedef struct {
    Word text;
    Word file;
} Pem;

typedef struct {
    Pem cert;
    Pem key;
    Pem client_ca;
    ClientAuth client_auth;
    WordList client_allowed_sans;
    TlsVersion min_version;
    TlsVersion max_version;
    WordList cipher_suites;
    bool prefer_server_cipher_suites;
    WordList curve_preferences;
} TlsConfig;

typedef struct {
    Word name;
    Word value;
} Setting;
typedef VECTOR(Setting) Settings;

typedef struct {
    bool http2;
    Settings headers;
} HttpConfig;

typedef struct {
    uint64_t interval_ns; // 0 for no limit
    uint64_t burst;
} RateLimit;

typedef struct {
    TlsConfig tls;
    HttpConfig http;
    Settings users; // with their bcrypt hashes
    RateLimit rate_limit;
} WebConfig;

// Paths come back joined with the file's directory.
int web_config_parse(Arena *arena, const char *path, const char *yaml, size_t length,
                     WebConfig *config, Error *error);

static inline bool pem_is_given(const Pem *pem) {
    return pem->text.text || pem->file.text;
}
