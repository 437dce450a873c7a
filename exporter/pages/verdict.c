#include "exporter/pages/verdict.h"

// With its culprit's name as a link, or its function's as code.
static void add_sentence(Page *page, const Finding *finding, const char *text) {
    const Track *culprit = timeline_track(page->timeline, finding->culprit_id);
    bool has_link = culprit && !culprit->is_outsider;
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

void verdict_add(Page *page, const Answer *answer) {
    PAGE_ADD(page, "verdict",
             {"level", answer->findings.count > 0 ? "high" : answer_state_names[answer->state]},
             {"state", answer_state_names[answer->state]});
    FOR_EACH (entry, answer->findings) {
        const Finding *finding = *entry;
        add_finding(page, finding);
        PAGE_ADD(page, "next-step", {"text", words_of_next_step(&page->wording, finding)});
        if (finding->stack && page->source->may_see_stacks)
            PAGE_ADD(page, "evidence", {"stack", finding->stack});
    }
    Sentences context = words_of_context(&page->wording, answer);
    FOR_EACH (sentence, context)
        PAGE_ADD(page, "context", {"text", *sentence});
    Sentences doubts = words_of_doubts(&page->wording, answer);
    FOR_EACH (sentence, doubts)
        PAGE_ADD(page, "unjudged", {"text", *sentence});
    PAGE_ADD(page, "verdict-end");
}
