#include "exporter/routes.h"

#include <fnmatch.h>

#include "base/text.h"
#include "collectors/helper/client.h"
#include "exporter/http/negotiate.h"
#include "exporter/http/origin.h"
#include "exporter/pages/assets.h"
#include "exporter/readiness.h"
#include "exporter/why.h"

typedef struct {
    const char *glob;
    void (*serve)(Routes *routes, HttpRequest *request);
    PageWriter *write_page; // in place of `serve`
    bool shows_stacks;
} Route;

static int wanted_collectors(const App *app, const HttpRequest *request, CollectorMask *wanted,
                             Error *error) {
    CollectorMask included = 0;
    CollectorMask excluded = 0;
    FOR_EACH (argument, request->arguments) {
        bool includes = text_equal(argument->name, "collect[]");
        if (!includes && !text_equal(argument->name, "exclude[]"))
            continue;
        CollectorMask bit = 0;
        TRY(runner_find(&app->runner, argument->value, &bit, error));
        if (includes)
            included |= bit;
        else
            excluded |= bit;
    }
    if (included && excluded)
        return FAIL(error, -EINVAL, "give either collect[] or exclude[], not both");
    *wanted = included ? included : ~excluded;
    return 0;
}

static void serve_metrics(Routes *routes, HttpRequest *request) {
    Scrape scrape = {.format = negotiate_format(request->accept)};
    Error error;
    if (wanted_collectors(routes->app, request, &scrape.wanted, &error) < 0)
        http_answer(request, 400, error.message);
    else
        scrapes_add(&routes->scrapes, request, scrape);
}

static void serve_asset(UNUSED Routes *routes, HttpRequest *request) {
    assets_serve(request);
}

static void serve_healthy(UNUSED Routes *routes, HttpRequest *request) {
    if (helper_keeper_has_ended())
        http_answer(request, 503,
                    "not healthy: the process helper-keeper has ended, so there are no stacks and "
                    "no new probes; restart the exporter");
    else
        http_answer(request, 200, "healthy");
}

// The server starts only once the collectors have.
static void serve_ready(Routes *routes, HttpRequest *request) {
    Error answer;
    bool is_ready = readiness_check(&routes->app->runner, &answer);
    http_answer(request, is_ready ? 200 : 503, answer.message);
}

static void serve_reload(Routes *routes, HttpRequest *request) {
    if (routes->app->options->enable_lifecycle)
        reloads_add(&routes->reloads, request);
    else
        http_answer(request, 403, "start with --web.enable-lifecycle, or send SIGHUP");
}

static void serve_profile(Routes *routes, HttpRequest *request) {
    profiles_add(&routes->profiles, request);
}

static void serve_targets(Routes *routes, HttpRequest *request) {
    profile_targets_serve(&routes->app->runner, request);
}

// Answers 405 unless the request has one of the two methods.
static bool check_method(HttpRequest *request, const char *one, const char *other,
                         const char *allow) {
    if (text_equal(request->method, one) || text_equal(request->method, other))
        return true;
    CLEANUP(http_response_free) HttpResponse response = {.status = 405, .allow = allow};
    buffer_printf(&response.text, "use %s or %s\n", one, other);
    http_respond(request, &response);
    return false;
}

// Why this client gets no stacks, pids or paths of files, with the remedy; NULL if it does.
static const char *stacks_refusal(const Routes *routes, const HttpRequest *request) {
    if (routes->pprof_socket >= 0) {
        if (http_came_through(request, routes->pprof_socket))
            return NULL;
        return "Stacks are served only on --web.pprof-address. Ask there.";
    }
    if (http_is_local(request) || http_is_authenticated(request))
        return NULL;
    return "Stacks go only to local and authenticated clients. Ask at localhost, as through "
           "kubectl port-forward or ssh -L; or require a password or a client certificate in "
           "--web.config.file; or serve them to all with --web.pprof-address, which may be the "
           "listen address.";
}

static void serve_why(Routes *routes, HttpRequest *request) {
    why_serve(&routes->app->diagnosis, request, !stacks_refusal(routes, request));
}

void routes_handle(void *data, HttpRequest *request) {
    Routes *routes = data;
    const Route table[] = {
        {routes->app->options->telemetry_path, .serve = serve_metrics},
        {"/", .write_page = overview_write},
        {"/why", .serve = serve_why},
        {"/workload", .write_page = workload_page_write},
        {"/workload/stacks", .write_page = flame_data_write, .shows_stacks = true},
        {"/-/healthy", .serve = serve_healthy},
        {"/-/ready", .serve = serve_ready},
        {"/-/reload", .serve = serve_reload},
        {"/-/targets", .serve = serve_targets, .shows_stacks = true},
        {ASSETS_PATH "*", .serve = serve_asset},
        {PROFILES_PATH "*", .serve = serve_profile, .shows_stacks = true},
        {0},
    };
    const Route *route = table;
    while (route->glob && fnmatch(route->glob, request->path, 0) != 0)
        route++;
    if (!route->glob) {
        http_answer(request, 404, "not found; see /");
        return;
    }
    bool is_allowed = route->serve == serve_reload
                          ? check_method(request, "POST", "PUT", "POST, PUT")
                          : check_method(request, "GET", "HEAD", "GET, HEAD");
    if (!is_allowed)
        return;
    const char *refusal = stacks_refusal(routes, request);
    bool is_snapshot = route->write_page == workload_page_write && asks_for_snapshot(request);
    if ((route->shows_stacks || is_snapshot) && refusal)
        profiles_refuse(request, routes->pprof_socket >= 0 ? 404 : 403, refusal);
    else if (route->write_page)
        scrapes_add(&routes->scrapes, request,
                    (Scrape){.wanted = ALL_COLLECTORS,
                             .write_page = route->write_page,
                             .may_see_stacks = !refusal,
                             .stacks_refusal = refusal});
    else
        route->serve(routes, request);
}

void routes_open(Routes *routes, App *app, int pprof_socket) {
    routes->app = app;
    routes->pprof_socket = pprof_socket;
    profiles_open(&routes->profiles, &app->runner);
    scrapes_open(&routes->scrapes, app);
    reloads_open(&routes->reloads, app);
}
