// Whether a sampler counts and, if not, why: a trial before it starts, and checks while it runs.
#pragma once

#include "collectors/sampler/running.h"

// For a worker. A sampler that can't run here gets a status, and is no failure.
int checks_try(Running *running, const Preparation *preparation, Error *error);
void checks_refuse(Running *running, EventState state, const char *reason);

// After a drain: brings its status up to date.
void checks_refresh(Running *running);

// Before running_publish, since a probe's job may have ended after the refresh.
void checks_refresh_probes(Running *running);
