#include "exporter/http/origin.h"

#include <arpa/inet.h>
#include <microhttpd.h>

#include "base/text.h"
#include "exporter/http/clients.h"
#include "exporter/http/listen.h"

bool http_came_through(const HttpRequest *request, int listener) {
    return listen_has_accepted(listener, client_of_request(request)->fd);
}

bool http_uses_tls(const HttpRequest *request) {
    return client_of_request(request)->rules->tls.credentials != NULL;
}

static bool is_loopback_v4(struct in_addr address) {
    return ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

// A socket for both families sees an IPv4 client as ::ffff:a.b.c.d.
static bool is_loopback_v6(const struct in6_addr *address) {
    if (IN6_IS_ADDR_V4MAPPED(address))
        return is_loopback_v4((struct in_addr){.s_addr = address->s6_addr32[3]});
    return IN6_IS_ADDR_LOOPBACK(address);
}

static bool is_from_loopback(const Client *client) {
    const void *peer =
        MHD_get_connection_info(client->connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)
            ->client_addr;
    sa_family_t family = ((const struct sockaddr *)peer)->sa_family;
    if (family == AF_INET)
        return is_loopback_v4(((const struct sockaddr_in *)peer)->sin_addr);
    if (family == AF_INET6)
        return is_loopback_v6(&((const struct sockaddr_in6 *)peer)->sin6_addr);
    return false;
}

static bool names_loopback(const char *host) {
    char with_port[sizeof(ListenAddress)];
    bool has_port = strchr(host, ':') && !text_ends_with(host, "]");
    int length = snprintf(with_port, sizeof with_port, "%s%s", host, has_port ? "" : ":80");
    ListenAddress address;
    if (length >= (int)sizeof with_port || listen_parse(with_port, &address, &(Error){0}) < 0)
        return false;
    struct in_addr v4;
    struct in6_addr v6;
    if (inet_pton(AF_INET, address.host, &v4) == 1)
        return is_loopback_v4(v4);
    if (inet_pton(AF_INET6, address.host, &v6) == 1)
        return is_loopback_v6(&v6);
    return strcasecmp(address.host, "localhost") == 0;
}

static enum MHD_Result find_proxy_header(void *is_proxied, UNUSED enum MHD_ValueKind kind,
                                         const char *name, UNUSED const char *value) {
    if (strcasecmp(name, "Forwarded") == 0 ||
        strncasecmp(name, "X-Forwarded-", strlen("X-Forwarded-")) == 0)
        *(bool *)is_proxied = true;
    return MHD_YES;
}

bool http_is_local(const HttpRequest *request) {
    const Client *client = client_of_request(request);
    bool is_proxied = false;
    MHD_get_connection_values(client->connection, MHD_HEADER_KIND, find_proxy_header, &is_proxied);
    return is_from_loopback(client) && request->host && names_loopback(request->host) &&
           !is_proxied;
}

// Admission has made these checks, under the client's rules, and refused whoever failed them.
bool http_is_authenticated(const HttpRequest *request) {
    const Client *client = client_of_request(request);
    const WebConfig *config = &client->rules->config;
    if (config->users.count > 0)
        return true;
    if (config->tls.client_auth < CLIENT_VERIFIED_IF_GIVEN || !http_uses_tls(request))
        return false;
    unsigned certificates = 0;
    gnutls_certificate_get_peers(client_tls_session(client), &certificates);
    return certificates > 0;
}
