// The exporter's own version and the standard process_ metrics.
#pragma once

#include "collectors/core/store/store.h"

void process_metrics_describe(Store *facts);
