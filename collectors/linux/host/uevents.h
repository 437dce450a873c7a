// The kernel's announcements that a CPU went offline or came online.
#pragma once

#include <stdbool.h>

// Returns a descriptor that becomes readable, or -1 where there are none to be had.
int uevents_open(void);

// Empties the queue; true if anything in it concerned a CPU, or was lost.
bool uevents_mention_cpu(int fd);
