#include "support/http.h"

#include <arpa/inet.h>

static size_t collect(char *bytes, size_t size, size_t count, void *buffer) {
    buffer_add(buffer, bytes, size * count);
    return size * count;
}

CURL *http_client(void) {
    CURL *client = curl_easy_init();
    test_defer(curl_easy_cleanup, client);
    return client;
}

Reply http_request(CURL *client, const char *url, Arguments headers) {
    CLEANUP(buffer_free) Buffer head = {0};
    CLEANUP(buffer_free) Buffer body = {0};
    struct curl_slist *list = NULL;
    for (; headers && *headers; headers++)
        list = curl_slist_append(list, *headers);
    curl_easy_setopt(client, CURLOPT_URL, url);
    curl_easy_setopt(client, CURLOPT_PROXY, "");
    curl_easy_setopt(client, CURLOPT_TIMEOUT, 60L);
    curl_easy_setopt(client, CURLOPT_HTTPHEADER, list);
    curl_easy_setopt(client, CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(client, CURLOPT_WRITEDATA, &body);
    curl_easy_setopt(client, CURLOPT_HEADERDATA, &head);
    Reply reply = {0};
    if (curl_easy_perform(client) == CURLE_OK)
        curl_easy_getinfo(client, CURLINFO_RESPONSE_CODE, &reply.status);
    curl_easy_getinfo(client, CURLINFO_NUM_CONNECTS, &reply.new_connections);
    curl_slist_free_all(list);
    reply.headers = arena_text(&test_arena, buffer_string(&head), head.length);
    reply.body = arena_text(&test_arena, buffer_string(&body), body.length);
    reply.length = body.length;
    return reply;
}

Reply http_get(const char *url, Arguments headers) {
    CURL *client = curl_easy_init();
    Reply reply = http_request(client, url, headers);
    curl_easy_cleanup(client);
    return reply;
}

static struct sockaddr_in loopback(int port) {
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)port),
                                .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

static void close_socket(void *fd) {
    close_fd(fd);
}

int tcp_open(int port, bool is_slow) {
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (is_slow)
        setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){1024}, sizeof(int));
    struct sockaddr_in address = loopback(port);
    REQUIRE(connect(fd, (struct sockaddr *)&address, sizeof address) == 0);
    return fd;
}

int tcp_connect(int port, bool is_slow) {
    int *fd = arena_alloc(&test_arena, sizeof *fd);
    REQUIRE(fd);
    *fd = tcp_open(port, is_slow);
    test_defer(close_socket, fd);
    return *fd;
}

void tcp_send(int fd, const char *text) {
    REQUIRE(send(fd, text, strlen(text), MSG_NOSIGNAL) == (ssize_t)strlen(text));
}

const char *tcp_receive(int fd) {
    char bytes[4096];
    ssize_t length = recv(fd, bytes, sizeof bytes, 0);
    return arena_text(&test_arena, bytes, (size_t)MAX(length, 0));
}

int free_port(void) {
    CLEANUP(close_fd) int fd = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in address = loopback(0);
    socklen_t length = sizeof address;
    REQUIRE(bind(fd, (struct sockaddr *)&address, length) == 0);
    REQUIRE(getsockname(fd, (struct sockaddr *)&address, &length) == 0);
    return ntohs(address.sin_port);
}
