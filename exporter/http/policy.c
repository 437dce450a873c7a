#include "exporter/http/policy.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/job.h"
#include "base/log.h"
#include "base/text.h"

void rules_hold(WebRules **held, WebRules *rules) {
    WebRules *before = *held;
    *held = rules;
    if (rules)
        rules->users++;
    if (!before || --before->users > 0)
        return;
    tls_free(&before->tls);
    buffer_free(&before->contents);
    arena_free(&before->arena);
    free(before);
}

static bool is_pipe(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISFIFO(status.st_mode);
}

static int read_file(WebRules *rules, const char *path, bool is_first, Word *text, Error *error) {
    if (!is_first && is_pipe(path))
        return FAIL(error, -EINVAL, "%s: a pipe can't be read again; use a regular file", path);
    size_t start = rules->contents.length;
    ARENA_APPEND(&rules->arena, rules->files, arena_printf(&rules->arena, "%s", path));
    TRY(config_read_file(path, &rules->contents, error));
    text->text = arena_text(&rules->arena, buffer_string(&rules->contents) + start,
                            rules->contents.length - start);
    return rules->arena.failed ? FAIL_NO_MEMORY(error) : 0;
}

// It reads files, and may block. `path` is NULL without a web config. A pipe can be read only
// once, and a FIFO might never open, so only the first load takes them.
static int rules_load(WebRules **held, const char *path, bool is_first, Error *error) {
    WebRules *rules = calloc(1, sizeof *rules);
    if (!rules)
        return FAIL_NO_MEMORY(error);
    rules_hold(held, rules);
    Word yaml = {"", NULL};
    if (path)
        TRY(read_file(rules, path, is_first, &yaml, error));
    TRY(web_config_parse(&rules->arena, path ?: "", yaml.text, rules->contents.length,
                         &rules->config, error));
    TlsConfig *tls = &rules->config.tls;
    Pem *const pems[] = {&tls->cert, &tls->key, &tls->client_ca};
    for (size_t i = 0; i < ARRAY_SIZE(pems); i++)
        if (pems[i]->file.text)
            TRY(read_file(rules, pems[i]->file.text, is_first, &pems[i]->text, error));
    return tls_load(&rules->tls, tls, error);
}

// By content, since times and sizes can stay the same.
static bool rules_are_current(const WebRules *rules) {
    CLEANUP(buffer_free) Buffer contents = {0};
    FOR_EACH (file, rules->files)
        if (is_pipe(*file) || config_read_file(*file, &contents, &(Error){""}) < 0)
            return false;
    if (contents.length != rules->contents.length)
        return false;
    return contents.length == 0 ||
           memcmp(contents.data, rules->contents.data, contents.length) == 0;
}

// A file that is being rewritten is empty or cut short for a moment, which must let nobody in.
// What replacing the rules would do that takes a restart, or NULL.
static const char *rules_find_weakening(const WebRules *rules, const WebRules *replacement) {
    const WebConfig *now = &rules->config;
    const WebConfig *next = &replacement->config;
    if (pem_is_given(&now->tls.cert) != pem_is_given(&next->tls.cert))
        return "turn TLS on or off";
    if (now->users.count > 0 && next->users.count == 0)
        return "remove the last user";
    bool verifies = now->tls.client_auth == CLIENT_VERIFIED;
    bool loses_ca = pem_is_given(&now->tls.client_ca) && !pem_is_given(&next->tls.client_ca);
    if (verifies && (next->tls.client_auth != CLIENT_VERIFIED || loses_ca))
        return "stop verifying clients against their CA";
    if (now->tls.client_allowed_sans.given && !next->tls.client_allowed_sans.given)
        return "remove 'client_allowed_sans'";
    return NULL;
}

enum { REFRESH_SECONDS = 2 };

typedef struct Refresh {
    Job job;
    Policy *policy; // for the loop alone
    const char *path;
    const WebRules *known; // the policy keeps them meanwhile; NULL to load in any case
    WebRules *loaded;      // NULL if nothing has changed
    Error error;
} Refresh;

static void warn_of_http2(const Policy *policy) {
    if (policy->rules->config.http.http2)
        log_warn("%s: http2 is not supported; clients fall back to HTTP/1.1", policy->path);
}

int policy_open(Policy *policy, const char *path, Error *error) {
    // Without a file there is nothing to wait for.
    *policy = (Policy){.path = path, .last_ended = path ? 0 : UINT64_MAX};
    TRY(rules_load(&policy->rules, path, true, error));
    warn_of_http2(policy);
    FOR_EACH (file, policy->rules->files)
        ARENA_APPEND(&policy->arena, policy->files, arena_printf(&policy->arena, "%s", *file));
    return policy->arena.failed ? FAIL_NO_MEMORY(error) : 0;
}

void policy_close(Policy *policy) {
    rules_hold(&policy->rules, NULL);
    arena_free(&policy->arena);
}

static void set_problem(Policy *policy, const Error *problem) {
    if (!text_equal(problem->message, policy->problem.message))
        log_error("refusing all requests until the web config is mended: %s", problem->message);
    policy->problem = *problem;
}

// Ends the wait of all who have asked for a refresh.
static void give_up(Policy *policy, const Error *problem) {
    set_problem(policy, problem);
    policy->last_ended = policy->last_wanted;
}

static void take_result(Policy *policy, Refresh *refresh) {
    if (refresh->loaded && !refresh->error.message[0]) {
        const char *weakening = rules_find_weakening(policy->rules, refresh->loaded);
        if (weakening)
            error_format(&refresh->error, "%s: restart required to %s", policy->path, weakening);
    }
    if (refresh->error.message[0]) {
        set_problem(policy, &refresh->error);
    } else if (refresh->loaded) {
        rules_hold(&policy->rules, refresh->loaded);
        policy->problem = (Error){""};
        warn_of_http2(policy);
        log_info("took the new web config from %s", policy->path);
    }
}

static void run_refresh(Job *job) {
    Refresh *refresh = (Refresh *)job;
    Error error = {""};
    if (refresh->known && rules_are_current(refresh->known))
        return;
    if (rules_load(&refresh->loaded, refresh->path, false, &error) < 0)
        refresh->error = error;
}

static void on_late(Job *job) {
    Policy *policy = ((Refresh *)job)->policy;
    Error problem;
    error_format(&problem,
                 "%s, or a file that it names, gave no answer within %d s; check its "
                 "file system",
                 policy->path, REFRESH_SECONDS);
    give_up(policy, &problem);
    if (policy->on_refreshed)
        policy->on_refreshed(policy->data);
}

static void start_refresh(Policy *policy);

static void on_done(Job *job) {
    Refresh *refresh = (Refresh *)job;
    Policy *policy = refresh->policy;
    if (!job->is_late) {
        take_result(policy, refresh);
        policy->last_ended++;
    }
    rules_hold(&refresh->loaded, NULL);
    free(refresh);
    policy->refresh = NULL;
    if (!policy->on_refreshed)
        return;
    if (policy->last_wanted > policy->last_ended)
        start_refresh(policy);
    policy->on_refreshed(policy->data);
}

static void start_refresh(Policy *policy) {
    Refresh *refresh = calloc(1, sizeof *refresh);
    if (refresh) {
        refresh->job = (Job){.run = run_refresh,
                             .done = on_done,
                             .late = on_late,
                             .deadline_ns = monotonic_ns() + REFRESH_SECONDS * NS_PER_SECOND};
        refresh->policy = policy;
        refresh->path = policy->path;
        refresh->known = policy->problem.message[0] ? NULL : policy->rules;
    }
    if (refresh && job_start(&refresh->job) == 0) {
        policy->refresh = refresh;
        return;
    }
    free(refresh);
    give_up(policy, &(Error){"out of memory"});
}

uint64_t policy_request_refresh(Policy *policy) {
    // While a refresh hangs, its problem stands.
    if (!policy->path || (policy->refresh && policy->refresh->job.is_late))
        return policy->last_ended;
    if (policy->refresh) {
        policy->last_wanted = policy->last_ended + 2;
    } else {
        policy->last_wanted = policy->last_ended + 1;
        start_refresh(policy);
    }
    return policy->last_wanted;
}

bool policy_take_token(Policy *policy) {
    RateLimit limit = policy->rules->config.rate_limit;
    if (limit.interval_ns == 0)
        return true;
    uint64_t now_ns = monotonic_ns();
    double earned = (double)limit.burst; // the bucket starts full
    if (policy->tokens_ns)
        earned = (double)(now_ns - policy->tokens_ns) / (double)limit.interval_ns;
    policy->tokens = MIN(policy->tokens + earned, (double)limit.burst);
    policy->tokens_ns = now_ns;
    if (policy->tokens < 1)
        return false;
    policy->tokens--;
    return true;
}
