#include "exporter/routes.h"

#include "base/text.h"
#include "exporter/app.h"
#include "exporter/status_page.h"
#include "http/negotiate.h"

typedef void Route(App *app, const HttpRequest *request, HttpResponse *response);

static void answer(HttpResponse *response, unsigned status, const char *message) {
    response->status = status;
    text_add_utf8(&response->body, message);
    buffer_add_char(&response->body, '\n');
}

static int wanted_collectors(const App *app, const HttpRequest *request, CollectorMask *wanted,
                             Error *error) {
    CollectorMask included = 0;
    CollectorMask excluded = 0;
    FOR_EACH (argument, request->arguments) {
        bool includes = text_equal(argument->name, "collect[]");
        if (!includes && !text_equal(argument->name, "exclude[]"))
            continue;
        CollectorMask bit = 0;
        TRY(registry_find(app->registry, argument->value, &bit, error));
        *(includes ? &included : &excluded) |= bit;
    }
    if (included && excluded)
        return FAIL(error, -EINVAL, "give either collect[] or exclude[], not both");
    *wanted = included ? included : ~excluded;
    return 0;
}

static void serve_metrics(App *app, const HttpRequest *request, HttpResponse *response) {
    CollectorMask wanted = 0;
    Error error;
    if (wanted_collectors(app, request, &wanted, &error) < 0) {
        answer(response, 400, error.message);
        return;
    }
    const Format *format = negotiate_format(request->accept);
    response->content_type = format->content_type;
    app_scrape(app, wanted, format, &response->body);
}

static void serve_status(App *app, UNUSED const HttpRequest *request, HttpResponse *response) {
    response->content_type = "text/html; charset=utf-8";
    status_page_write(app->registry, &app->ranking, app->options->telemetry_path, &response->body);
}

static void serve_healthy(UNUSED App *app, UNUSED const HttpRequest *request,
                          HttpResponse *response) {
    answer(response, 200, "healthy");
}

// The server starts only once the collectors have.
static void serve_ready(App *app, UNUSED const HttpRequest *request, HttpResponse *response) {
    if (registry_is_ready(app->registry))
        answer(response, 200, "ready");
    else
        answer(response, 503, "not ready: no other container of this pod is in sight; see the log");
}

static Route *find_route(const App *app, const char *path) {
    static const struct {
        const char *path;
        Route *route;
    } routes[] = {{"/", serve_status}, {"/-/healthy", serve_healthy}, {"/-/ready", serve_ready}};
    if (text_equal(path, app->options->telemetry_path))
        return serve_metrics;
    for (size_t i = 0; i < ARRAY_SIZE(routes); i++)
        if (text_equal(path, routes[i].path))
            return routes[i].route;
    return NULL;
}

void routes_handle(void *app, const HttpRequest *request, HttpResponse *response) {
    Route *route = find_route(app, request->path);
    if (!route) {
        answer(response, 404, "not found; see /");
    } else if (text_equal(request->method, "GET") || text_equal(request->method, "HEAD")) {
        route(app, request, response);
    } else {
        response->allow = "GET, HEAD";
        answer(response, 405, "use GET or HEAD");
    }
}
