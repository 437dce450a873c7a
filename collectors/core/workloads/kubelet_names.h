// The names of pods and their containers, from the kubelet's log links and mounts.
#pragma once

#include <sys/types.h>

#include "collectors/core/workloads/identity.h"
#include "collectors/core/workloads/name_cache.h"

ContainerName kubelet_names_find(NameCache *cache, const Identity *identity);

// For a container that is not the pause container and whose log link was cut before the id: its
// name, if only one link of its pod can be its own. Else NULL.
const char *kubelet_names_guess(NameCache *cache, const Identity *identity);

// The container's name as the mounts that the kubelet gave the process show it, or NULL.
const char *kubelet_names_of_process(NameCache *cache, pid_t pid);
