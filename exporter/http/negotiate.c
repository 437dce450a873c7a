#include "exporter/http/negotiate.h"

#include <stdlib.h>

#include "base/text.h"

// One comma-separated element of a header, without spaces and quotes: "type;key=value;...".
typedef struct {
    char text[256];
} Offer;

static bool take_offer(const char **header, Offer *offer) {
    if (!*header || !*(*header += strspn(*header, ", \t")))
        return false;
    size_t length = 0;
    for (bool quoted = false; **header && (quoted || **header != ','); ++*header) {
        quoted ^= **header == '"';
        if (!strchr(" \t\"", **header) && length < sizeof offer->text - 1)
            offer->text[length++] = **header;
    }
    offer->text[length] = '\0';
    return true;
}

static bool is_token(const char *text, const char *token) {
    size_t length = strlen(token);
    return strncasecmp(text, token, length) == 0 && (text[length] == ';' || text[length] == '\0');
}

// What follows ";key=", or NULL.
static const char *parameter(const Offer *offer, const char *key_with_marks) {
    const char *found = strcasestr(offer->text, key_with_marks);
    return found ? found + strlen(key_with_marks) : NULL;
}

static double quality(const Offer *offer) {
    return strtod(parameter(offer, ";q=") ?: "1", NULL);
}

static bool has_parameter(const Offer *offer, const char *key_with_marks, const char *value) {
    const char *found = parameter(offer, key_with_marks);
    return found && is_token(found, value);
}

// An offer without a version takes any.
static bool takes_version(const Offer *offer, const char *version) {
    return !parameter(offer, ";version=") || has_parameter(offer, ";version=", version);
}

static const Format *format_of(const Offer *offer) {
    // 0.0.1 is what Prometheus called the same format before it was final.
    if (is_token(offer->text, "application/openmetrics-text") &&
        (takes_version(offer, "1.0.0") || takes_version(offer, "0.0.1")))
        return &format_openmetrics;
    if (is_token(offer->text, "application/vnd.google.protobuf") &&
        has_parameter(offer, ";proto=", "io.prometheus.client.MetricFamily") &&
        has_parameter(offer, ";encoding=", "delimited"))
        return &format_protobuf;
    if (is_token(offer->text, "text/plain") &&
        (takes_version(offer, "0.0.4") || takes_version(offer, "1.0.0")))
        return &format_text;
    if (is_token(offer->text, "*/*") || is_token(offer->text, "text/*"))
        return &format_text;
    return NULL;
}

const Format *negotiate_format(const char *accept) {
    const Format *best = &format_text;
    double best_quality = 0;
    for (Offer offer = {""}; take_offer(&accept, &offer);) {
        const Format *format = format_of(&offer);
        if (format && quality(&offer) > best_quality) {
            best = format;
            best_quality = quality(&offer);
        }
    }
    return best;
}

bool negotiate_json(const char *accept) {
    double json = 0;
    double text = 0;
    for (Offer offer = {""}; take_offer(&accept, &offer);) {
        if (is_token(offer.text, "application/json"))
            json = quality(&offer);
        if (is_token(offer.text, "text/plain"))
            text = quality(&offer);
    }
    return json > 0 && json >= text;
}

bool negotiate_gzip(const char *accept_encoding) {
    bool by_wildcard = false;
    for (Offer offer = {""}; take_offer(&accept_encoding, &offer);) {
        if (is_token(offer.text, "gzip"))
            return quality(&offer) > 0;
        by_wildcard |= is_token(offer.text, "*") && quality(&offer) > 0;
    }
    return by_wildcard;
}
