// A small web service with a pool of threads, and faults that a request turns on: GET /fault/NAME.
//
// Usage: bank PORT LEDGER_PORT [FAULT]. Each request asks the ledger, which is this program too,
// with 0 as its own ledger's port.
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define FUNCTION __attribute__((noinline))

enum { THREADS = 8 };

static const char *_Atomic fault = "";
static int listener;
static int ledger_port;
static pthread_mutex_t accounts = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t pool = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t returned = PTHREAD_COND_INITIALIZER;
static int connections = THREADS;

static bool has(const char *name) {
    return strcmp(fault, name) == 0;
}

static double thread_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static inline __attribute__((always_inline)) void compute(double seconds) {
    for (double end = thread_seconds() + seconds; thread_seconds() < end;)
        for (volatile int i = 0; i < 3000; i++)
            continue;
}

static struct sockaddr_in address_of(int port) {
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

FUNCTION static void load_accounts(void) {
    for (time_t end = time(NULL) + 25; time(NULL) < end;)
        compute(0.01);
}

FUNCTION static void check_signature(void) {
    compute(has("slow-signature") ? 2e-3 : 1e-4);
}

FUNCTION static void render_statement(void) {
    compute(1.5e-4);
}

FUNCTION static void update_balance(void) {
    pthread_mutex_lock(&accounts);
    pthread_mutex_unlock(&accounts);
}

FUNCTION static void write_audit_log(void) {
    int fd = open("audit.log", O_WRONLY | O_CREAT | O_APPEND, 0600);
    for (int i = 0; i < 4 && write(fd, "entry\n", 6) > 0; i++)
        fsync(fd);
    close(fd);
}

FUNCTION static void borrow_connection(void) {
    pthread_mutex_lock(&pool);
    while (connections == 0)
        pthread_cond_wait(&returned, &pool);
    connections--;
    pthread_mutex_unlock(&pool);
}

FUNCTION static void return_connection(void) {
    pthread_mutex_lock(&pool);
    connections++;
    pthread_cond_signal(&returned);
    pthread_mutex_unlock(&pool);
}

FUNCTION static void ask_ledger(void) {
    static _Thread_local int fd = -1;
    if (fd < 0) {
        struct sockaddr_in address = address_of(ledger_port);
        fd = socket(AF_INET, SOCK_STREAM, 0);
        if (connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
            abort();
    }
    char answer[256];
    if (write(fd, "GET / ", 6) < 0 || read(fd, answer, sizeof answer) <= 0)
        abort();
}

FUNCTION static void handle_transfer(void) {
    check_signature();
    update_balance();
    borrow_connection();
    if (ledger_port)
        ask_ledger();
    if (!has("leak"))
        return_connection();
    if (has("audit"))
        write_audit_log();
    if (has("slow-answers"))
        usleep(30000);
    render_statement();
}

FUNCTION static bool read_request(int fd) {
    char request[1024] = "";
    if (read(fd, request, sizeof request - 1) <= 0)
        return false;
    const char *name = strstr(request, "/fault/");
    if (name)
        fault = strndup(name + strlen("/fault/"), strcspn(name + strlen("/fault/"), " "));
    return true;
}

FUNCTION static void serve_client(int fd) {
    static const char answer[] = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";
    while (read_request(fd)) {
        handle_transfer();
        if (send(fd, answer, sizeof answer - 1, MSG_NOSIGNAL) < 0)
            break;
    }
    close(fd);
}

FUNCTION static void *work(void *unused) {
    for (;;)
        serve_client(accept(listener, NULL, NULL));
    return unused;
}

// It holds the accounts for good, or for 20 s at a time.
FUNCTION static void reconcile(void) {
    pthread_mutex_lock(&accounts);
    sleep(has("deadlock") ? 100000 : 20);
    pthread_mutex_unlock(&accounts);
    sleep(3);
}

int main(int argc, char **argv) {
    if (argc < 3)
        return 2;
    struct sockaddr_in address = address_of(atoi(argv[1]));
    ledger_port = atoi(argv[2]);
    fault = argc > 3 ? argv[3] : "";
    listener = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(listener, (struct sockaddr *)&address, sizeof address) < 0 ||
        listen(listener, 1024) < 0)
        return 1;
    if (has("load"))
        load_accounts();
    // The ledger has a thread for each of the bank's, and one to take a fault.
    for (int i = 0; i < (ledger_port ? THREADS : THREADS + 1); i++)
        pthread_create(&(pthread_t){0}, NULL, work, NULL);
    for (;; sleep(1))
        if (has("deadlock") || has("long-holds"))
            reconcile();
}
