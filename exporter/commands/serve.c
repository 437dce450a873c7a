// The default command: serves metrics until it is told to stop.

#include "collectors/helper/client.h"
#include "exporter/commands/commands.h"
#include "exporter/http/listen.h"
#include "exporter/http/server.h"
#include "exporter/readiness.h"
#include "exporter/routes.h"
#include "exporter/sandbox/keeper.h"
#include "exporter/sandbox/syscall_filter.h"
#include "exporter/systemd.h"

typedef struct {
    int fds[MAX_LISTENERS];
    size_t count;
    int pprof; // the one among them that is for --web.pprof-address, or -1
} Sockets;

static int add_socket(Sockets *sockets, const char *address, const char *flag, Error *error) {
    if (sockets->count == MAX_LISTENERS)
        return FAIL(error, -EINVAL, "give at most %d addresses in all", MAX_LISTENERS);
    int fd = listen_open(address, flag, error);
    TRY(fd);
    sockets->fds[sockets->count++] = fd;
    return 0;
}

// Those of systemd, or else the default address.
static int add_default_sockets(const Options *options, Sockets *sockets, Error *error) {
    int count = systemd_take_sockets(sockets->fds, MAX_LISTENERS, error);
    TRY(count);
    sockets->count = (size_t)count;
    if (count > 0)
        return 0;
    if (options->systemd_socket)
        return FAIL(error, -ENOENT,
                    "systemd passes no socket; start perf_event_exporter.socket, or drop "
                    "--web.systemd-socket");
    return add_socket(sockets, DEFAULT_LISTEN_ADDRESS, "--web.listen-address", error);
}

static int open_sockets(const Options *options, Sockets *sockets, Error *error) {
    *sockets = (Sockets){.pprof = -1};
    FOR_EACH (address, options->listen_addresses)
        TRY(add_socket(sockets, address->text, "--web.listen-address", error));
    if (sockets->count == 0)
        TRY(add_default_sockets(options, sockets, error));
    if (!options->pprof_address)
        return 0;
    for (size_t i = 0; i < sockets->count; i++) {
        if (listen_is_on(sockets->fds[i], options->pprof_address)) {
            sockets->pprof = sockets->fds[i];
            return 0;
        }
    }
    TRY(add_socket(sockets, options->pprof_address, "--web.pprof-address", error));
    sockets->pprof = sockets->fds[sockets->count - 1];
    return 0;
}

static int confine(App *app, Error *error) {
    TRY(privileges_drop(&app->privileges, &app->setup->config, &app->setup->catalog, error));
    // A probe in a program takes this capability, so without it no reload can add one.
    if (!(app->privileges.needed & CAPABILITY(CAP_SYS_PTRACE)) && !helper_has_stacks())
        keeper_stop(&app->keeper);
    int result = syscall_filter_load();
    if (result == -ENOMEM)
        return FAIL_NO_MEMORY(error);
    if (result < 0)
        log_warn("running without a system-call filter: %s; allow the system call seccomp, in a "
                 "build without sanitizers",
                 strerror(-result));
    return 0;
}

int command_serve(App *app, UNUSED WordList operands, Error *error) {
    static Routes routes;
    static ReadySocket ready;
    log_stop_waiting();
    TRY(systemd_connect(error));
    Sockets sockets;
    TRY(open_sockets(app->options, &sockets, error));
    log_info("starting perf_event_exporter " EXPORTER_VERSION);

    if (app->options->ready_socket)
        TRY(readiness_listen(&ready, app->options->ready_socket, error));
    TRY(confine(app, error));
    TRY(log_start_writer(error));
    TRY(app_start(app, error));
    Store *store = &app->runner.context.store;
    store->is_scraped = true;
    store->warm_up_ns = app->runner.setup->config.workloads.warm_up_ns;
    CLEANUP(http_stop)
    HttpServer server = {.loop = &app->loop,
                         .limits = &app->runner.context.limits,
                         .policy = &app->policy,
                         .handler = routes_handle,
                         .handler_data = &routes};
    TRY(http_start(&server, sockets.fds, sockets.count, error));
    routes_open(&routes, app, sockets.pprof);
    if (app->options->ready_socket)
        readiness_serve(&ready, &app->runner, &app->loop);
    systemd_notify("READY=1");
    loop_run(&app->loop);
    systemd_notify("STOPPING=1");
    return 0;
}
