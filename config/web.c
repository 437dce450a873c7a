#include "config/web.h"

#include "base/nearest.h"
#include "base/regex.h"
#include "base/text.h"
#include "config/schema.h"

// As in Go, an empty value is none.
static int parse_text(UNUSED YamlReader *reader, UNUSED const Field *field, Word word,
                      void *value) {
    *(Word *)value = (Word){word.text[0] ? word.text : NULL, word.origin};
    return 0;
}

static int parse_path(YamlReader *reader, const Field *field, Word path, void *value) {
    const char *slash = strrchr(reader->file, '/');
    if (path.text[0] && path.text[0] != '/' && slash)
        path.text = arena_printf(reader->arena, "%.*s/%s", (int)(slash - reader->file),
                                 reader->file, path.text);
    return parse_text(reader, field, path, value);
}

static int parse_client_auth(YamlReader *reader, const Field *field, Word word, void *value) {
    bool is_old_name = text_equal(word.text, "RequireClientCert");
    *(ClientAuth *)value = is_old_name ? CLIENT_ANY : CLIENT_UNASKED;
    return is_old_name || !word.text[0] ? 0 : type_choice.parse(reader, field, word, value);
}

static int read_settings(YamlReader *reader, const Field *field, const yaml_node_t *node,
                         Settings *settings) {
    enum { MAX_SETTINGS = 1000 };
    if (node->type != YAML_MAPPING_NODE)
        return READER_FAIL(reader, node, "'%s' takes 'name: value' pairs", field->key);
    for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         pair < node->data.mapping.pairs.top; pair++) {
        const yaml_node_t *name = NULL;
        const yaml_node_t *value = NULL;
        Setting setting;
        TRY(reader_node(reader, pair->key, &name) ?: reader_node(reader, pair->value, &value));
        TRY(reader_word(reader, field->key, name, &setting.name));
        TRY(reader_word(reader, field->key, value, &setting.value));
        FOR_EACH (other, *settings)
            if (text_equal(other->name.text, setting.name.text))
                return READER_FAIL(reader, name, "'%s' is given twice; keep one", other->name.text);
        if (settings->count == MAX_SETTINGS)
            return READER_FAIL(reader, name, "'%s' takes at most %d", field->key, MAX_SETTINGS);
        ARENA_APPEND(reader->arena, *settings, setting);
    }
    return 0;
}

static int read_users(YamlReader *reader, const Field *field, const yaml_node_t *node,
                      void *value) {
    static const char bcrypt[] = "^\\$2[abxy]\\$(0[4-9]|[12][0-9]|3[01])\\$[./A-Za-z0-9]{53}$";
    Settings *users = value;
    TRY(read_settings(reader, field, node, users));
    CLEANUP(regex_free) Regex *regex = NULL;
    TRY(regex_compile(bcrypt, &regex, reader->error));
    FOR_EACH (user, *users) {
        int is_hash = regex_match(regex, user->value.text);
        if (is_hash == -ENOMEM)
            return FAIL_NO_MEMORY(reader->error);
        if (is_hash != 1)
            return WORD_FAIL(
                reader, user->value,
                "the password of '%s' is no bcrypt hash; make one with 'htpasswd -nBC 10 NAME'",
                user->name.text);
    }
    return 0;
}

static int read_headers(YamlReader *reader, const Field *field, const yaml_node_t *node,
                        void *value) {
    static const char *const names[] = {"X-Content-Type-Options",    "X-Frame-Options",
                                        "X-XSS-Protection",          "Content-Security-Policy",
                                        "Strict-Transport-Security", NULL};
    static const char *const values[][3] = {{"nosniff", NULL}, {"deny", "sameorigin", NULL}};
    Settings *headers = value;
    TRY(read_settings(reader, field, node, headers));
    FOR_EACH (header, *headers) {
        Word *text = &header->value;
        int index = text_index(header->name.text, names);
        if (index < 0)
            return WORD_FAIL(reader, header->name,
                             "the header '%s' can't be set%s Only these can: %s, %s, %s, %s, %s",
                             header->name.text,
                             nearest_guess(nearest_of(header->name.text, names)).text, names[0],
                             names[1], names[2], names[3], names[4]);
        if (text->text[0] && (size_t)index < ARRAY_SIZE(values) &&
            text_index(text->text, values[index]) < 0)
            return WORD_FAIL(reader, *text, "%s takes %s, not '%s'", names[index],
                             index == 0 ? "nosniff" : "deny or sameorigin", text->text);
        // A long policy is often written over several lines.
        for (char *end = (char *)text->text; (end = strpbrk(end, "\r\n"));)
            *end = ' ';
    }
    return 0;
}

// This file is never printed: it holds secrets.
static const FieldType type_text = {.parse = parse_text};
static const FieldType type_path = {.parse = parse_path};
static const FieldType type_client_auth = {.parse = parse_client_auth};
static const FieldType type_users = {.read = read_users};
static const FieldType type_headers = {.read = read_headers};

static const char *const versions[] = {"TLS10", "TLS11", "TLS12", "TLS13", NULL};
static const char *const client_auths[] = {"NoClientCert",
                                           "RequestClientCert",
                                           "RequireAnyClientCert",
                                           "VerifyClientCertIfGiven",
                                           "RequireAndVerifyClientCert",
                                           NULL};
static const Field tls_fields[] = {
    FIELD("cert", type_text, TlsConfig, cert.text),
    FIELD("cert_file", type_path, TlsConfig, cert.file),
    FIELD("key", type_text, TlsConfig, key.text),
    FIELD("key_file", type_path, TlsConfig, key.file),
    FIELD("client_ca", type_text, TlsConfig, client_ca.text),
    FIELD("client_ca_file", type_path, TlsConfig, client_ca.file),
    FIELD("client_auth_type", type_client_auth, TlsConfig, client_auth, .choices = client_auths),
    FIELD("client_allowed_sans", type_words, TlsConfig, client_allowed_sans),
    FIELD("min_version", type_choice, TlsConfig, min_version, .choices = versions),
    FIELD("max_version", type_choice, TlsConfig, max_version, .choices = versions),
    FIELD("cipher_suites", type_words, TlsConfig, cipher_suites),
    FIELD("prefer_server_cipher_suites", type_bool, TlsConfig, prefer_server_cipher_suites),
    FIELD("curve_preferences", type_words, TlsConfig, curve_preferences),
    {0},
};

static const Field http_fields[] = {
    FIELD("http2", type_bool, HttpConfig, http2),
    FIELD("headers", type_headers, HttpConfig, headers),
    {0},
};

static const Field rate_fields[] = {
    FIELD("interval", type_duration, RateLimit, interval_ns),
    FIELD("burst", type_number, RateLimit, burst, .max = INT32_MAX),
    {0},
};

static const Field web_fields[] = {
    FIELD("tls_server_config", type_mapping, WebConfig, tls, .fields = tls_fields),
    FIELD("http_server_config", type_mapping, WebConfig, http, .fields = http_fields),
    FIELD("basic_auth_users", type_users, WebConfig, users),
    FIELD("rate_limit", type_mapping, WebConfig, rate_limit, .fields = rate_fields),
    {0},
};

static const char *find_contradiction(const WebConfig *config) {
    const TlsConfig *tls = &config->tls;
    bool has_ca = pem_is_given(&tls->client_ca);
    bool is_on = pem_is_given(&tls->cert) || pem_is_given(&tls->key) || has_ca || tls->client_auth;
    if (is_on && !(pem_is_given(&tls->cert) && pem_is_given(&tls->key)))
        return "TLS takes both a 'cert_file' and a 'key_file', or 'cert' and 'key'";
    if (has_ca && tls->client_auth == CLIENT_UNASKED)
        return "a client CA would be ignored; add 'client_auth_type: RequireAndVerifyClientCert'";
    if (tls->client_allowed_sans.given && tls->client_auth != CLIENT_VERIFIED &&
        tls->client_auth != CLIENT_ANY)
        return "'client_allowed_sans' needs 'client_auth_type: RequireAndVerifyClientCert'";
    if (tls->min_version > tls->max_version)
        return "'min_version' is above 'max_version'; swap them";
    if (config->rate_limit.interval_ns > 0 && config->rate_limit.burst == 0)
        return "'rate_limit' would refuse every request; give it a 'burst'";
    return NULL;
}

int web_config_parse(Arena *arena, const char *path, const char *yaml, size_t length,
                     WebConfig *config, Error *error) {
    *config = (WebConfig){.tls = {.min_version = TLS_1_2,
                                  .max_version = TLS_1_3,
                                  .prefer_server_cipher_suites = true}};
    YamlReader reader = {.arena = arena, .file = path, .error = error, .skips_empty_values = true};
    TRY(reader_load(&reader, yaml, length, web_fields, config));
    const char *contradiction = find_contradiction(config);
    return contradiction ? FAIL(error, -EINVAL, "%s: %s", path, contradiction) : 0;
}
