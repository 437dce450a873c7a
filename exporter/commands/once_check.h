// Whether `once` has measured anything at all.
#pragma once

#include "collectors/core/runner.h"

// Fails, with the first cause, if something was asked for and nothing counts. Hardware that only
// the defaults want is no failure. With `by_name`, as under -e, the defaults are no success either.
int check_host_is_counted(const Runner *runner, bool by_name, Error *error);

// Fails unless the process collector has an event to count a command with.
int check_command_can_be_counted(const Runner *runner, Error *error);
