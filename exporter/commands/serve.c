// The default command: serves metrics until it is told to stop.
#include "commands/commands.h"
#include "exporter/routes.h"
#include "http/listen.h"

int command_serve(App *app, UNUSED WordList operands, Error *error) {
    const WordList *addresses = &app->options->listen_addresses;
    int sockets[MAX_LISTENERS];
    for (size_t i = 0; i < addresses->count; i++)
        TRY(sockets[i] = listen_open(addresses->items[i].text, error));
    log_info("starting perf_event_exporter " EXPORTER_VERSION);
    TRY(app_start(app, error));
    CLEANUP(http_stop)
    HttpServer server = {.loop = &app->loop,
                         .limits = &registry_context(app->registry)->limits,
                         .handler = routes_handle,
                         .handler_data = app};
    TRY(http_start(&server, sockets, addresses->count, error));
    loop_run(&app->loop);
    return 0;
}
