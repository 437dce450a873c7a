// An answer of the diagnosis as markup. Its sentences are those of /why.
#pragma once

#include "exporter/pages/page.h"

// Each finding with its next step, then the context and what couldn't be judged.
void verdict_add(Page *page, const Answer *answer);

// Only the findings' sentences.
void verdict_add_findings(Page *page, const Answer *answer);

// The findings that have ended, each as a link to its time.
void verdict_add_earlier(Page *page, const Answers *answers);
