#include "exporter/why.h"

#include <sys/utsname.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/text.h"
#include "exporter/http/answer.h"
#include "exporter/http/negotiate.h"

enum { MAX_LISTED = 1000 };

static const char *const selectors[] = {"cgroup", "namespace", "pod", "container", "unit", NULL};

const char *why_node(Arena *arena) {
    struct utsname host = {0};
    uname(&host);
    return text_as_utf8(arena, host.nodename);
}

size_t why_unmeasured(const Diagnosis *diagnosis, const char **key) {
    const Workloads *workloads = diagnosis->recorder.runner->context.workloads;
    if (!workloads)
        return 0;
    size_t count = 0;
    const Workload *workload = NULL;
    TAILQ_FOREACH (workload, &workloads->lists[WORKLOAD_WAITING], link)
        count++;
    *key = workloads->reported_limit == LIMIT_SERIES ? "collectors.cgroup.max_series"
                                                     : "collectors.cgroup.max_cgroups";
    return count;
}

static int read_time(const Diagnosis *diagnosis, const char *text, double *at, Error *error) {
    double unix_seconds = 0;
    if (text_to_time(text, &unix_seconds) < 0)
        return FAIL(error, -EINVAL,
                    "at= takes a time such as 2027-01-02T03:00:00Z, or Unix seconds, not '%.64s'",
                    text);
    double offset = diagnosis->timeline.unix_offset;
    double now = monotonic_seconds();
    double earliest = fmax(diagnosis->recorder.opened, now - KEPT_SECONDS);
    *at = unix_seconds - offset;
    // A second's slack, since times are told to the second.
    if (*at < earliest - 1 || *at > now + MINUTE_SECONDS)
        return FAIL(error, -EINVAL,
                    "at= must lie between %s and now; for earlier findings see the log or "
                    "perf_cgroup_finding",
                    text_from_time((char[TIME_TEXT_SIZE]){""}, earliest + offset));
    return 0;
}

int why_read_query(const Diagnosis *diagnosis, const HttpRequest *request, Query *query,
                   Arena *arena, Error *error) {
    VECTOR(Label) labels = {0};
    FOR_EACH (argument, request->arguments) {
        if (!argument->value[0])
            continue;
        int selector = text_index(argument->name, selectors);
        // A label's value is taken as the series have it.
        if (selector >= 0)
            ARENA_APPEND(arena, labels, (Label){selectors[selector], argument->value});
        else if (text_equal(argument->name, "q"))
            query_add_words(query, text_as_utf8(arena, argument->value), arena);
        else if (text_equal(argument->name, "at"))
            TRY(read_time(diagnosis, argument->value, &query->at, error));
    }
    query->unmeasured = diagnosis_unmeasured(diagnosis);
    query->labels = (LabelList){labels.items, labels.count};
    return 0;
}

int why_fail_unknown(const Diagnosis *diagnosis, const Query *query, Error *error) {
    CLEANUP(arena_free) Arena arena = {0};
    const char *nearest = query_nearest_name(&diagnosis->judge, query, &arena);
    const char *key = NULL;
    size_t unmeasured = why_unmeasured(diagnosis, &key);
    return FAIL(error, -ENOENT, "no workload matches%s%s%s%s", nearest ? "; the nearest is '" : "",
                nearest ?: "", nearest ? "'" : "",
                unmeasured > 0 ? arena_printf(&arena, ". %zu cgroups aren't measured; raise %s",
                                              unmeasured, key)
                               : ". See / for all, and collectors.cgroup.include");
}

// Leaves only the answers that are written out. Returns false if they are too many.
static bool keep_listed(const Query *query, Answers *answers) {
    size_t kept = 0;
    FOR_EACH (answer, answers->answers)
        if (query_selects(query) || (*answer)->state == ANSWER_FINDINGS || (*answer)->oom_kill != 0)
            answers->answers.items[kept++] = *answer;
    answers->answers.count = MIN(kept, MAX_LISTED);
    return kept <= MAX_LISTED;
}

// The text.

static void add_line(Buffer *out, const char *start, const char *text) {
    buffer_add_text(out, start);
    text_add_printable(out, text);
    buffer_add_char(out, '\n');
}

static void add_lines(Buffer *out, const char *start, Sentences sentences) {
    FOR_EACH (sentence, sentences)
        add_line(out, start, *sentence);
}

static void add_answer_text(const Why *why, const Wording *wording, const Answer *answer,
                            Buffer *out) {
    const char *cgroup = labels_value(answer->labels, "cgroup");
    bool is_path = text_equal(cgroup, answer->name);
    add_line(out, "\n",
             is_path ? cgroup : arena_printf(wording->arena, "%s  (%s)", answer->name, cgroup));
    const char *speed = words_of_speed(wording, answer);
    if (speed)
        add_line(out, "  ", speed);
    FOR_EACH (finding, answer->findings) {
        buffer_printf(out, "  %s: ", cause_names[(*finding)->cause]);
        add_line(out, "", words_of_finding(wording, *finding));
        add_line(out, "    Next: ", words_of_next_step(wording, *finding));
        if ((*finding)->stack && why->may_see_stacks)
            add_line(out, "    Stack: ", (*finding)->stack);
    }
    add_lines(out, "  ", words_of_context(wording, answer));
    add_lines(out, "  Not judged: ", words_of_doubts(wording, answer));
}

static void add_earlier_text(const Wording *wording, const Answers *answers, Buffer *out) {
    if (answers->earlier.count > 0)
        buffer_add_text(out, "\nFindings that have ended; ask with at=TIME:\n");
    FOR_EACH (episode, answers->earlier) {
        const Finding *finding = (*episode)->latest;
        add_line(
            out, "  ",
            arena_printf(wording->arena, "%s for %s  %s  %s",
                         words_of_time(wording, (*episode)->confirmed),
                         words_of_duration(wording->arena, finding->until - (*episode)->confirmed),
                         name_of((*episode)->labels, wording->arena), cause_names[finding->cause]));
    }
}

// Why most of them can't be judged, so that a missing flag isn't taken for calm.
static void add_common_doubts(const Answers *answers, Buffer *out) {
    for (Doubt doubt = 0; doubt < DOUBTS; doubt++)
        if (answers->doubt_counts[doubt] > 0)
            buffer_printf(out, "  For %zu: %s\n", answers->doubt_counts[doubt],
                          words_of_doubt(doubt));
}

static void write_text(const Why *why, const Wording *wording, const Answers *answers, bool has_all,
                       Buffer *out) {
    const size_t *counts = answers->counts;
    add_line(out, "",
             arena_printf(wording->arena, "%s at %s", why_node(wording->arena),
                          words_of_time(wording, answers->until)));
    FOR_EACH (answer, answers->answers)
        add_answer_text(why, wording, *answer, out);
    if (!has_all)
        buffer_printf(out, "\nThese are the first %d. Select fewer to see the others.\n",
                      MAX_LISTED);
    if (!query_selects(&why->query)) {
        buffer_printf(out,
                      "\nWorkloads: %zu with findings, %zu calm, %zu unknown (no finding, but not "
                      "all was judged).\n",
                      counts[ANSWER_FINDINGS], counts[ANSWER_CALM], counts[ANSWER_UNKNOWN]);
        add_common_doubts(answers, out);
    }
    const char *key = NULL;
    size_t unmeasured = why_unmeasured(why->diagnosis, &key);
    if (unmeasured > 0)
        buffer_printf(out, "%zu more aren't measured; raise %s.\n", unmeasured, key);
    add_earlier_text(wording, answers, out);
}

// The JSON.

// Each of these writes a comma first.
static void add_text_member(Buffer *out, const char *name, const char *text) {
    if (!text)
        return;
    buffer_printf(out, ", \"%s\": ", name);
    json_add_utf8(out, text);
}

static void add_number_member(Buffer *out, const char *name, double value) {
    if (isfinite(value))
        buffer_printf(out, ", \"%s\": %.12g", name, round(value * 1000) / 1000);
}

static void add_list_member(Buffer *out, const char *name, Sentences sentences) {
    buffer_printf(out, ",\n   \"%s\": [", name);
    FOR_EACH (sentence, sentences) {
        buffer_add_text(out, sentence > sentences.items ? ", " : "");
        json_add_utf8(out, *sentence);
    }
    buffer_add_char(out, ']');
}

// The last server in its chain; NULL for other causes.
static const char *root_of(const Finding *finding) {
    const char *root = NULL;
    for (; finding && finding->cause == CAUSE_SERVER; finding = finding->next)
        root = finding->culprit;
    return root;
}

static void add_finding_json(const Why *why, const Wording *wording, const Finding *finding,
                             Buffer *out) {
    buffer_printf(out, "{\"cause\": \"%s\"", cause_names[finding->cause]);
    add_number_member(out, "seconds_per_second", finding->seconds);
    add_text_member(out, "culprit", finding->culprit);
    add_text_member(out, "culprit_cgroup", finding->culprit_cgroup);
    add_text_member(out, "function", wording->hides_functions ? NULL : finding->function);
    add_text_member(out, "root", root_of(finding));
    add_text_member(out, "since", words_of_time(wording, finding->since));
    add_text_member(out, "until",
                    finding->until != 0 ? words_of_time(wording, finding->until) : NULL);
    add_text_member(out, "text", words_of_finding(wording, finding));
    add_text_member(out, "next_step", words_of_next_step(wording, finding));
    buffer_printf(out, ", \"evidence\": {\"last_seen\": \"%s\"",
                  words_of_time(wording, finding->seen));
    add_number_member(out, "total", finding->total);
    add_number_member(out, "before", finding->before);
    add_number_member(out, "share", finding->cause == CAUSE_STUCK ? NAN : finding->share);
    add_number_member(out, "cpus", finding->cpus);
    add_text_member(out, "stack", why->may_see_stacks ? finding->stack : NULL);
    buffer_add_text(out, "}}");
}

static void add_workload_json(const char *name, const Labels *labels, Buffer *out) {
    buffer_add_text(out, "{\"name\": ");
    json_add_utf8(out, name);
    buffer_add_text(out, ", \"labels\": {");
    const char *comma = "";
    FOR_EACH (pair, labels->pairs) {
        if (!pair->value[0])
            continue;
        buffer_printf(out, "%s\"%s\": ", comma, pair->name);
        json_add_utf8(out, pair->value);
        comma = ", ";
    }
    buffer_add_char(out, '}');
}

static void add_findings_json(const Why *why, const Wording *wording,
                              const Finding *const *findings, size_t count, Buffer *out) {
    buffer_add_text(out, ",\n   \"findings\": [");
    for (size_t i = 0; i < count; i++) {
        buffer_add_text(out, i > 0 ? ",\n    " : "");
        add_finding_json(why, wording, findings[i], out);
    }
    buffer_add_char(out, ']');
}

static void add_answer_json(const Why *why, const Wording *wording, const Answer *answer,
                            Buffer *out) {
    add_workload_json(answer->name, answer->labels, out);
    add_text_member(out, "state", answer_state_names[answer->state]);
    add_text_member(out, "ended",
                    answer->ended != 0 ? words_of_time(wording, answer->ended) : NULL);
    add_text_member(out, "speed", words_of_speed(wording, answer));
    add_findings_json(why, wording, answer->findings.items, answer->findings.count, out);
    add_list_member(out, "unjudged", words_of_doubts(wording, answer));
    add_list_member(out, "context", words_of_context(wording, answer));
    Sentences victims = {0};
    FOR_EACH (victim, answer->victims)
        ARENA_APPEND(wording->arena, victims, victim->name);
    add_list_member(out, "victims", victims);
    buffer_add_char(out, '}');
}

static void write_json(const Why *why, const Wording *wording, const Answers *answers,
                       Buffer *out) {
    buffer_add_text(out, "{\"node\": ");
    json_add_utf8(out, why_node(wording->arena));
    add_text_member(out, "from", words_of_time(wording, answers->from));
    add_text_member(out, "until", words_of_time(wording, answers->until));
    buffer_printf(out, ",\n \"counts\": {\"unmeasured\": %zu",
                  why_unmeasured(why->diagnosis, &(const char *){NULL}));
    for (AnswerState state = 0; state < ANSWER_STATES; state++)
        add_number_member(out, answer_state_names[state], (double)answers->counts[state]);
    buffer_add_text(out, "},\n \"workloads\": [");
    FOR_EACH (answer, answers->answers) {
        buffer_add_text(out, answer > answers->answers.items ? ",\n  " : "\n  ");
        add_answer_json(why, wording, *answer, out);
    }
    buffer_add_text(out, "],\n \"earlier\": [");
    FOR_EACH (episode, answers->earlier) {
        buffer_add_text(out, episode > answers->earlier.items ? ",\n  " : "\n  ");
        add_workload_json(name_of((*episode)->labels, wording->arena), (*episode)->labels, out);
        add_findings_json(why, wording, (const Finding *const *)&(*episode)->worst, 1, out);
        buffer_add_char(out, '}');
    }
    buffer_add_text(out, "]}\n");
}

int why_write(Why *why, Buffer *out, Error *error) {
    Answers answers = answers_for(&why->diagnosis->judge, &why->query, &why->arena);
    if (query_selects(&why->query) && answers.answers.count + answers.earlier.count == 0 &&
        !why->arena.failed)
        return why_fail_unknown(why->diagnosis, &why->query, error);
    Wording wording = diagnosis_wording(why->diagnosis, why->may_see_stacks, &why->arena);
    bool has_all = keep_listed(&why->query, &answers);
    if (why->is_json)
        write_json(why, &wording, &answers, out);
    else
        write_text(why, &wording, &answers, has_all, out);
    out->failed |= why->arena.failed;
    return 0;
}

// A mistyped selector would otherwise answer for all workloads.
static int read_request(Why *why, const HttpRequest *request, Error *error) {
    static const char *const others[] = {"q", "at", "format", NULL};
    why->is_json = negotiate_json(request->accept);
    FOR_EACH (argument, request->arguments) {
        if (text_index(argument->name, selectors) < 0 && text_index(argument->name, others) < 0)
            return FAIL(
                error, -EINVAL,
                "/why takes cgroup, namespace, pod, container, unit, q, at and format, not '%.64s'",
                argument->name);
        if (!text_equal(argument->name, "format"))
            continue;
        why->is_json = text_equal(argument->value, "json");
        if (!why->is_json && !text_equal(argument->value, "text"))
            return FAIL(error, -EINVAL, "format= takes text or json, not '%.64s'", argument->value);
    }
    return why_read_query(why->diagnosis, request, &why->query, &why->arena, error);
}

void why_serve(Diagnosis *diagnosis, HttpRequest *request, bool may_see_stacks) {
    recorder_follow(&diagnosis->recorder);
    Why why = {.diagnosis = diagnosis, .may_see_stacks = may_see_stacks};
    CLEANUP(http_response_free) HttpResponse response = {.status = 200};
    Error error;
    int result = read_request(&why, request, &error) ?: why_write(&why, &response.text, &error);
    if (result < 0) {
        response.status = result == -ENOENT ? 404 : 400;
        const char *message = text_as_utf8(&why.arena, error.message);
        if (why.is_json) {
            buffer_add_text(&response.text, "{\"error\": ");
            json_add_utf8(&response.text, message);
            buffer_add_text(&response.text, "}\n");
        } else {
            add_line(&response.text, "", message);
        }
    }
    response.content_type = why.is_json ? "application/json" : NULL;
    http_respond(request, &response);
    arena_free(&why.arena);
}
