// Turns the profiles' samples into the sightings of an interval, and notices from them when a
// service has restarted within its cgroup.
#pragma once

#include "collectors/core/runner.h"
#include "exporter/diagnosis/timeline.h"

// For the open interval, from a time that lies `lag` seconds earlier.
void sample_recorder_take(Timeline *timeline, const Runner *runner, double lag);
