#include "exporter/profiles.h"

#include "base/clock.h"
#include "base/job.h"
#include "base/json.h"
#include "base/text.h"
#include "collectors/core/workloads/naming.h"
#include "exporter/formats/profile.h"
#include "exporter/http/origin.h"

#define DEFAULT_WINDOW_NS (30 * NS_PER_SECOND)
#define POLL_NS (5 * NS_PER_MS)
#define MAX_WAIT_NS (2 * NS_PER_SECOND) // for the window's last stacks

static const char *const filter_names[] = {"cgroup", "namespace", "pod", "container",
                                           "unit",   "slurm_job", NULL};
enum { FILTERS = ARRAY_SIZE(filter_names) - 1 };

// The note of a waiting request, whose texts it points to. Times are on the kernel's clock.
typedef struct {
    HttpRequest *http;
    uint64_t from_ns;
    uint64_t until_ns;
    Label filters[FILTERS];
    size_t filter_count;
    bool has_times; // from= or until=
    bool is_folded;
    bool is_flushed;
    uint64_t ticket;
} ProfileRequest;

void profiles_refuse(HttpRequest *request, unsigned status, const char *message) {
    CLEANUP(http_response_free) HttpResponse response = {.status = status, .is_for_pprof = true};
    text_add_utf8(&response.text, message);
    buffer_add_char(&response.text, '\n');
    http_respond(request, &response);
}

// Or else it answers why not. A reload may change that while a request waits.
static const ProfileInfo *find_profile(const Profiler *profiler, HttpRequest *http) {
    if (!profiler) {
        profiles_refuse(http, 404,
                        "no sampler has stacks; start with --collector.profile, or give one "
                        "'stacks: true'");
        return NULL;
    }
    const char *name = http->path + strlen(PROFILES_PATH);
    const ProfileInfo *info = profiler_find(profiler, name);
    if (info && info->status->state == STATE_COUNTING)
        return info;
    Error error;
    if (info) {
        error_format(&error, "the sampler %s is %s: %s", info->name,
                     event_state_names[info->status->state], info->status->reason);
        profiles_refuse(http, 503, error.message);
        return NULL;
    }
    CLEANUP(buffer_free) Buffer names = {0};
    TAILQ_FOREACH (info, &profiler->stacks->profiles, link)
        buffer_add_item(&names, info->name);
    error_format(&error, "there is no profile '%.64s'; the samplers with stacks are: %s", name,
                 buffer_string(&names));
    profiles_refuse(http, 404, error.message);
    return NULL;
}

static int take_window(ProfileRequest *request, const char *seconds, const char *last,
                       uint64_t retention_ns, Error *error) {
    uint64_t now_ns = kernel_monotonic_ns();
    uint64_t length_ns = MIN(DEFAULT_WINDOW_NS, retention_ns);
    uint64_t count = 0;
    if (seconds && last)
        return FAIL(error, -EINVAL, "give either seconds= or last=, not both");
    if (last && (text_to_duration(last, &length_ns) < 0 || length_ns == 0))
        return FAIL(error, -EINVAL, "last= takes a duration such as 30s or 5m, not '%.64s'", last);
    if (seconds &&
        (text_to_u64(seconds, &count) < 0 || count < 1 || count > retention_ns / NS_PER_SECOND))
        return FAIL(error, -EINVAL,
                    "seconds= takes a whole number from 1 to %.0f, which is "
                    "collectors.profile.retention, not '%.64s'",
                    ns_to_seconds(retention_ns), seconds);
    if (seconds)
        length_ns = count * NS_PER_SECOND;
    request->until_ns = last ? now_ns : now_ns + length_ns;
    request->from_ns = request->until_ns - MIN(MIN(length_ns, retention_ns), request->until_ns);
    return 0;
}

// Leaves `ago_seconds` alone without a text.
static int take_time(const char *name, const char *text, double now_seconds, double *ago_seconds,
                     Error *error) {
    double seconds = 0;
    if (!text)
        return 0;
    if (text_to_time(text, &seconds) < 0)
        return FAIL(error, -EINVAL,
                    "%s= takes a time such as 2027-01-02T03:00:00Z, or Unix seconds, not '%.64s'",
                    name, text);
    *ago_seconds = now_seconds - seconds;
    return 0;
}

static int take_times(ProfileRequest *request, const char *from, const char *until,
                      uint64_t retention_ns, Error *error) {
    double now_seconds = ns_to_seconds(clock_ns(CLOCK_REALTIME));
    double kernel_seconds = ns_to_seconds(kernel_monotonic_ns());
    double until_ago = 0;
    TRY(take_time("until", until, now_seconds, &until_ago, error));
    double from_ago = until_ago + ns_to_seconds(DEFAULT_WINDOW_NS);
    TRY(take_time("from", from, now_seconds, &from_ago, error));
    if (from_ago <= until_ago)
        return FAIL(error, -EINVAL, "from= must be before until=, which is now by default");
    if (-until_ago > ns_to_seconds(retention_ns))
        return FAIL(error, -EINVAL,
                    "until= may lie at most %.0f s ahead, which is collectors.profile.retention",
                    ns_to_seconds(retention_ns));
    request->has_times = true;
    request->from_ns = (uint64_t)(MAX(kernel_seconds - from_ago, 0) * 1e9);
    request->until_ns = (uint64_t)(MAX(kernel_seconds - until_ago, 0) * 1e9);
    return 0;
}

static int take_filter(ProfileRequest *request, const Label *argument, Error *error) {
    int known = text_index(argument->name, filter_names);
    if (known < 0)
        return FAIL(error, -EINVAL,
                    "unknown argument '%.64s'; these are known: seconds, last, from, until, "
                    "format, cgroup, "
                    "namespace, pod, container, unit, slurm_job",
                    argument->name);
    for (size_t i = 0; i < request->filter_count; i++)
        if (request->filters[i].name == filter_names[known])
            return FAIL(error, -EINVAL, "give %s= only once", filter_names[known]);
    request->filters[request->filter_count++] = (Label){filter_names[known], argument->value};
    return 0;
}

static int take_arguments(ProfileRequest *request, uint64_t retention_ns, Error *error) {
    const char *seconds = NULL;
    const char *last = NULL;
    const char *from = NULL;
    const char *until = NULL;
    const char *format = "pprof";
    FOR_EACH (argument, request->http->arguments) {
        if (text_equal(argument->name, "seconds"))
            seconds = argument->value;
        else if (text_equal(argument->name, "last"))
            last = argument->value;
        else if (text_equal(argument->name, "from"))
            from = argument->value;
        else if (text_equal(argument->name, "until"))
            until = argument->value;
        else if (text_equal(argument->name, "format"))
            format = argument->value;
        else if (argument->name[0])
            TRY(take_filter(request, argument, error));
    }
    request->is_folded = text_equal(format, "folded");
    if (!request->is_folded && !text_equal(format, "pprof"))
        return FAIL(error, -EINVAL, "format= takes pprof or folded, not '%.64s'", format);
    if ((from || until) && (seconds || last))
        return FAIL(error, -EINVAL, "give from= and until= without seconds= or last=");
    if (from || until)
        return take_times(request, from, until, retention_ns, error);
    return take_window(request, seconds, last, retention_ns, error);
}

// Whether the filter `cgroup`, if there is one, has a workload on this node.
static bool knows_cgroup(const ProfileRequest *request, const Workloads *workloads) {
    const char *wanted = "";
    for (size_t i = 0; i < request->filter_count; i++)
        if (text_equal(request->filters[i].name, "cgroup"))
            wanted = request->filters[i].value;
    if (!wanted[0])
        return true;
    const WorkloadState states[] = {WORKLOAD_LIVE, WORKLOAD_LINGERING};
    for (size_t i = 0; i < ARRAY_SIZE(states); i++) {
        const Workload *workload = NULL;
        TAILQ_FOREACH (workload, &workloads->lists[states[i]], link) {
            const Labels *labels = workload->subject.labels;
            const char *rest =
                text_after(labels ? labels_value(labels, "cgroup") : workload->path, wanted);
            if (rest && (rest[0] == '\0' || rest[0] == '/' || rest[-1] == '/'))
                return true;
        }
    }
    return false;
}

static void respond(HttpRequest *http, int result, HttpResponse *response) {
    if (result == -EFBIG)
        profiles_refuse(http, 400,
                        "the profile would be over 16 MiB; ask for a shorter time, for one "
                        "workload, or for pprof's format in place of folded text");
    else if (result == -ENOENT) // an empty profile would hide a request to the wrong node
        profiles_refuse(http, 404,
                        "this node has no workload at or below that cgroup, and no samples of one; "
                        "/-/targets lists its workloads");
    else if (result < 0)
        profiles_refuse(http, 503, "out of memory");
    else
        http_respond(http, response);
}

typedef struct {
    Job job;
    Profiles *profiles; // for the loop alone
    PprofDraft draft;
    Buffer packed;
    int result;
} Packing;

static void run_packing(Job *job) {
    Packing *packing = (Packing *)job;
    packing->result = pprof_pack(&packing->draft, &packing->packed);
}

static void end_packing(Job *job) {
    Packing *packing = (Packing *)job;
    Profiles *profiles = packing->profiles;
    pprof_free(&packing->draft);
    CLEANUP(http_response_free)
    HttpResponse response = {.status = 200,
                             .content_type = "application/octet-stream",
                             .is_for_pprof = true,
                             .text = packing->packed};
    if (!TAILQ_EMPTY(&profiles->served))
        respond(TAILQ_FIRST(&profiles->served), job->is_abandoned ? -ECANCELED : packing->result,
                &response);
    free(packing);
    profiles->is_packing = false;
    profiles->watch.due_ns = monotonic_ns();
}

static void answer_in_pprof(Profiles *profiles, const ProfileRequest *request,
                            const StackQuery *query, const ProfileInfo *info) {
    Packing *packing = malloc(sizeof *packing);
    if (!packing) {
        respond(request->http, -ENOMEM, NULL);
        return;
    }
    *packing = (Packing){.job = {.run = run_packing, .done = end_packing}, .profiles = profiles};
    http_requeue(request->http, &profiles->served);
    profiles->is_packing = true;
    int result =
        pprof_gather(&packing->draft, &profiler_of(profiles->runner)->history, query, info);
    if (result == 0 && packing->draft.parts.length == 0 && !knows_cgroup(request, query->workloads))
        result = -ENOENT;
    if (result == 0)
        result = job_start(&packing->job);
    if (result < 0) {
        packing->result = result;
        end_packing(&packing->job);
    }
}

static void answer_folded(const ProfileRequest *request, const StackHistory *history,
                          const StackQuery *query) {
    CLEANUP(http_response_free) HttpResponse response = {.status = 200};
    int result = folded_write_window(history, query, &response.text);
    if (result == 0 && response.text.length == 0 && !knows_cgroup(request, query->workloads))
        result = -ENOENT;
    respond(request->http, result, &response);
}

// Where the history doesn't reach back far enough, the profile says what it does cover.
static void answer(Profiles *profiles, const ProfileRequest *request) {
    const Profiler *profiler = profiler_of(profiles->runner);
    const ProfileInfo *info = find_profile(profiler, request->http);
    if (!info)
        return;
    uint64_t whole_ns = MAX(profiler->history.whole_since_ns, info->since_ns);
    if (request->has_times && request->until_ns <= whole_ns) {
        Error error;
        error_format(&error,
                     "the stacks reach back only %.0f s; to keep more, raise "
                     "collectors.profile.retention and max_memory",
                     ns_to_seconds(kernel_monotonic_ns() - whole_ns));
        profiles_refuse(request->http, 404, error.message);
        return;
    }
    StackQuery query = {.profile_id = info->id,
                        .from_ns = MIN(MAX(request->from_ns, whole_ns), request->until_ns),
                        .until_ns = request->until_ns,
                        .filters = {request->filters, request->filter_count},
                        .workloads = profiles->runner->context.workloads};
    if (request->is_folded)
        answer_folded(request, &profiler->history, &query);
    else
        answer_in_pprof(profiles, request, &query, info);
}

// How long until it is worth another look; 0 if it can be answered.
static uint64_t advance(ProfileRequest *request, const Runner *runner) {
    const Context *context = &runner->context;
    uint64_t now_ns = kernel_monotonic_ns();
    if (now_ns < request->until_ns)
        return request->until_ns - now_ns;
    if (!profiler_of(runner))
        return 0;
    if (!request->is_flushed) {
        workloads_update(context->workloads, true);
        records_drain(context->records);
        stacks_hurry_batches(context->stacks);
        request->ticket = stacks_flush(context->stacks);
        request->is_flushed = true;
    }
    bool is_ready = stacks_have_served(context->stacks, request->ticket) &&
                    !workloads_are_busy(context->workloads);
    return is_ready || now_ns > request->until_ns + MAX_WAIT_NS ? 0 : POLL_NS;
}

// One answer in each turn of the loop, so that many don't hold up a scrape.
static void on_due(void *data) {
    Profiles *profiles = data;
    if (profiles->is_packing) // its end sets the watch again
        return;
    uint64_t wait_ns = UINT64_MAX;
    const HttpRequest *request = NULL;
    TAILQ_FOREACH (request, &profiles->waiting, link) {
        uint64_t own_wait_ns = advance(request->note, profiles->runner);
        wait_ns = MIN(wait_ns, own_wait_ns);
        if (wait_ns == 0) {
            answer(profiles, request->note);
            break;
        }
    }
    if (!TAILQ_EMPTY(&profiles->waiting))
        profiles->watch.due_ns = monotonic_ns() + wait_ns;
}

void profiles_open(Profiles *profiles, const Runner *runner) {
    *profiles = (Profiles){.runner = runner, .watch = {.fd = -1, .fire = on_due, .data = profiles}};
    TAILQ_INIT(&profiles->waiting);
    TAILQ_INIT(&profiles->served);
    loop_add(runner->context.loop, &profiles->watch);
}

void profiles_add(Profiles *profiles, HttpRequest *request) {
    const Profiler *profiler = profiler_of(profiles->runner);
    if (!find_profile(profiler, request))
        return;
    ProfileRequest parsed = {.http = request};
    Error error;
    if (take_arguments(&parsed, profiler->retention_ns, &error) < 0) {
        profiles_refuse(request, 400, error.message);
        return;
    }
    http_defer(request, &profiles->waiting, &parsed, sizeof parsed);
    profiles->watch.due_ns = monotonic_ns();
}

// A label's value is UTF-8 already, and must come back unchanged as a filter.
static void add_pair(Buffer *out, const char *name, const char *value) {
    buffer_printf(out, "\"%s\": ", name);
    json_add_utf8(out, value);
}

static void add_target(Buffer *out, const HttpRequest *request, const Labels *labels) {
    buffer_add_text(out, "{\"targets\": [");
    json_add_string(out, request->host);
    buffer_add_text(out, "], \"labels\": {");
    FOR_EACH (label, labels->pairs) {
        if (label->value[0]) {
            add_pair(out, label->name, label->value);
            buffer_add_text(out, ", ");
        }
    }
    CLEANUP(buffer_free) Buffer name = {0};
    const char *namespace = labels_value(labels, "namespace");
    const char *container = labels_value(labels, "container");
    if (namespace && container) // without the pod's name, so that replicas are one service
        buffer_printf(&name, "%s/%s", namespace, container);
    else
        naming_short_name(labels, &name);
    add_pair(out, "service_name", buffer_string(&name));
    out->failed |= name.failed;
    buffer_add_text(out, ", ");
    if (http_uses_tls(request)) {
        add_pair(out, "__scheme__", "https");
        buffer_add_text(out, ", ");
    }
    add_pair(out, "__param_cgroup", labels_value(labels, "cgroup"));
    buffer_add_text(out, "}}");
}

void profile_targets_serve(const Runner *runner, HttpRequest *request) {
    const Context *context = &runner->context;
    if (!request->host) {
        http_answer(request, 400, "send a Host header; it becomes the targets' address");
        return;
    }
    CLEANUP(http_response_free)
    HttpResponse response = {.status = 200, .content_type = "application/json"};
    Buffer *out = &response.text;
    buffer_add_char(out, '[');
    if (profiler_of(runner)) {
        // Names that this has yet to find are there for the next request.
        workloads_update(context->workloads, true);
        FOR_EACH_WORKLOAD (workload, context->workloads) {
            if (!workload->subject.labels)
                continue;
            buffer_add_text(out, out->length > 1 ? ",\n" : "\n");
            add_target(out, request, workload->subject.labels);
        }
    }
    buffer_add_text(out, "\n]\n");
    http_respond(request, &response);
}
