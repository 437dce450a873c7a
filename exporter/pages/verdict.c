#include "exporter/pages/verdict.h"

// With its culprit's name as a link, or its function's as code.
static void add_sentence(Page *page, const Finding *finding, const char *text) {
    const Track *culprit = timeline_track(page->timeline, finding->culprit_id);
    bool has_link = culprit && !culprit->is_outsider && finding->culprit_cgroup;
    const char *name = has_link ? finding->culprit : finding->function;
    const char *found = name ? strstr(text, arena_printf(&page->arena, " %s", name)) : NULL;
    if (name && strncmp(text, name, strlen(name)) == 0 && finding->cause == CAUSE_FUNCTION)
        found = text;
    else if (found)
        found++;
    if (!found) {
        PAGE_ADD(page, "text", {"text", text});
        return;
    }
    PAGE_ADD(page, "text", {"text", arena_text(&page->arena, text, (size_t)(found - text))});
    PAGE_ADD(page, has_link ? "by-workload" : "function", {"name", name},
             {"detail", finding->culprit_cgroup});
    PAGE_ADD(page, "text", {"text", found + strlen(name)});
}

static void add_finding(Page *page, const Finding *finding) {
    PAGE_ADD(page, "finding", {"cause", cause_names[finding->cause]});
    add_sentence(page, finding, words_of_finding(&page->wording, finding));
    PAGE_ADD(page, "finding-end");
}

void verdict_add_findings(Page *page, const Answer *answer) {
    FOR_EACH (finding, answer->findings)
        add_finding(page, *finding);
}

static void add_stack(Page *page, const char *folded) {
    PAGE_ADD(page, "evidence");
    while (*folded) {
        size_t length = strcspn(folded, ";");
        PAGE_ADD(page, "evidence-frame", {"name", arena_text(&page->arena, folded, length)});
        folded += length + (folded[length] == ';');
    }
    PAGE_ADD(page, "evidence-end");
}

static void add_sentences(Page *page, const char *part, Sentences sentences) {
    if (sentences.count == 0)
        return;
    PAGE_ADD(page, part);
    FOR_EACH (sentence, sentences)
        PAGE_ADD(page, "sentence", {"text", *sentence});
    PAGE_ADD(page, "sentences-end");
}

void verdict_add(Page *page, const Answer *answer) {
    // One that delays others may be calm itself, but mustn't look it.
    bool stands_out = answer->findings.count > 0 || answer->victims.count > 0;
    PAGE_ADD(page, "verdict", {"level", stands_out ? "high" : answer_state_names[answer->state]},
             {"state", answer_state_names[answer->state]});
    const char *speed = words_of_speed(&page->wording, answer);
    if (speed)
        PAGE_ADD(page, "speed", {"text", speed});
    if (answer->state == ANSWER_UNKNOWN)
        PAGE_ADD(page, "no-finding");
    FOR_EACH (entry, answer->findings) {
        const Finding *finding = *entry;
        add_finding(page, finding);
        PAGE_ADD(page, "next-step", {"text", words_of_next_step(&page->wording, finding)});
        if (finding->stack && page->source->may_see_stacks)
            add_stack(page, finding->stack);
    }
    add_sentences(page, "context", words_of_context(&page->wording, answer));
    add_sentences(page, "unjudged", words_of_doubts(&page->wording, answer));
    PAGE_ADD(page, "verdict-end");
}

void verdict_add_earlier(Page *page, const Answers *answers) {
    if (answers->earlier.count == 0)
        return;
    PAGE_ADD(page, "earlier");
    FOR_EACH (entry, answers->earlier) {
        const Episode *episode = *entry;
        const Finding *finding = episode->latest;
        // Its last sighting, so that the figures of the minute before are those of the trouble.
        double time = fmin(finding->seen, finding->until - 0.01);
        PAGE_ADD(page, "earlier-finding", {"name", name_of(episode->labels, &page->arena)},
                 {"cgroup", cgroup_label(episode->labels)}, {"cause", cause_names[finding->cause]},
                 {"at", page_unix_time(page, time)}, {"since", page_clock(page, finding->since)},
                 {"until", page_clock(page, finding->until)});
    }
    PAGE_ADD(page, "earlier-end");
}
