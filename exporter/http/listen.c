#include "exporter/http/listen.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include "base/text.h"

int listen_parse(const char *text, ListenAddress *address, Error *error) {
    const char *colon = strrchr(text, ':');
    const char *host = text;
    size_t length = colon ? (size_t)(colon - text) : 0;
    bool bracketed = length >= 2 && host[0] == '[' && host[length - 1] == ']';
    if (bracketed) {
        host++;
        length -= 2;
    }
    uint64_t port = 0;
    if (!colon || text_to_u64(colon + 1, &port) < 0 || port > UINT16_MAX ||
        length >= sizeof address->host || (!bracketed && memchr(host, ':', length)))
        return FAIL(error, -EINVAL,
                    "bad listen address '%s'; write :9465, 127.0.0.1:9465 or [::1]:9465", text);
    snprintf(address->host, sizeof address->host, "%.*s", (int)length, host);
    snprintf(address->port, sizeof address->port, "%hu", (unsigned short)port);
    return 0;
}

static int bind_to(const struct addrinfo *info) {
    const int on = 1;
    const int off = 0;
    CLEANUP(close_fd)
    int fd = socket(info->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) < 0)
        return last_error();
    if (info->ai_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
    if (bind(fd, info->ai_addr, info->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0)
        return last_error();
    return take_fd(&fd);
}

// Like Go's servers, prefers IPv4 for a name that has both kinds of address. Unless it returns
// NULL, the caller frees `found`.
static const struct addrinfo *resolve(const char *host, const char *port, struct addrinfo **found) {
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    if (getaddrinfo(host, port, &hints, found) != 0)
        return NULL;
    const struct addrinfo *chosen = *found;
    while (chosen && chosen->ai_family != AF_INET)
        chosen = chosen->ai_next;
    return chosen ? chosen : *found;
}

static int open_host(const char *host, const char *port) {
    struct addrinfo *found = NULL;
    const struct addrinfo *chosen = resolve(host, port, &found);
    if (!chosen)
        return -ENXIO;
    int fd = bind_to(chosen);
    freeaddrinfo(found);
    return fd;
}

int listen_open(const char *text, const char *flag, Error *error) {
    ListenAddress address;
    TRY(listen_parse(text, &address, error));
    int fd = open_host(address.host[0] ? address.host : "::", address.port);
    if (!address.host[0] && (fd == -EAFNOSUPPORT || fd == -EADDRNOTAVAIL || fd == -ENXIO))
        fd = open_host("0.0.0.0", address.port);
    if (fd == -ENXIO)
        return FAIL(error, fd,
                    "can't listen on %s: that name doesn't resolve; give %s an IP address", text,
                    flag);
    if (fd < 0)
        return FAIL(error, fd, "can't listen on %s: %s; choose another %s", text, strerror(-fd),
                    flag);
    return fd;
}

static ListenAddress bound_address(int fd) {
    struct sockaddr_storage bound = {0};
    socklen_t length = sizeof bound;
    ListenAddress address = {.host = "?", .port = "?"};
    if (getsockname(fd, (struct sockaddr *)&bound, &length) == 0)
        getnameinfo((struct sockaddr *)&bound, length, address.host, sizeof address.host,
                    address.port, sizeof address.port, NI_NUMERICHOST | NI_NUMERICSERV);
    return address;
}

bool listen_is_on(int fd, const char *text) {
    ListenAddress bound = bound_address(fd);
    ListenAddress wanted;
    if (listen_parse(text, &wanted, &(Error){0}) < 0 || !text_equal(wanted.port, bound.port))
        return false;
    if (!wanted.host[0])
        return text_equal(bound.host, "::") || text_equal(bound.host, "0.0.0.0");
    struct addrinfo *found = NULL;
    const struct addrinfo *chosen = resolve(wanted.host, wanted.port, &found);
    if (!chosen)
        return false;
    int result = getnameinfo(chosen->ai_addr, chosen->ai_addrlen, wanted.host, sizeof wanted.host,
                             NULL, 0, NI_NUMERICHOST);
    freeaddrinfo(found);
    return result == 0 && text_equal(wanted.host, bound.host);
}

// No two sockets listen on the same address, and none beside one for all addresses of its family.
bool listen_has_accepted(int listener, int connection) {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } bound = {.v6 = {0}}, local = {.v6 = {0}};
    if (getsockname(listener, &bound.any, &(socklen_t){sizeof bound}) < 0 ||
        getsockname(connection, &local.any, &(socklen_t){sizeof local}) < 0 ||
        bound.any.sa_family != local.any.sa_family)
        return false;
    if (bound.any.sa_family == AF_INET)
        return bound.v4.sin_port == local.v4.sin_port &&
               (bound.v4.sin_addr.s_addr == INADDR_ANY ||
                bound.v4.sin_addr.s_addr == local.v4.sin_addr.s_addr);
    return bound.v6.sin6_port == local.v6.sin6_port &&
           (IN6_IS_ADDR_UNSPECIFIED(&bound.v6.sin6_addr) ||
            IN6_ARE_ADDR_EQUAL(&bound.v6.sin6_addr, &local.v6.sin6_addr));
}

void listen_describe(int fd, char *text, size_t size) {
    ListenAddress address = bound_address(fd);
    snprintf(text, size, strchr(address.host, ':') ? "[%s]:%s" : "%s:%s", address.host,
             address.port);
}
