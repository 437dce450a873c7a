// Confines the process to the system calls that it needs. All others fail with EPERM.
#pragma once

#include <stdbool.h>

// Sets no_new_privs too, also where the filter fails.
int syscall_filter_load(void);

// A much narrower one, for the opener or else for a helper that parses. In a build with sanitizers
// there is none, and it succeeds.
int syscall_filter_load_for_helper(bool is_opener);
