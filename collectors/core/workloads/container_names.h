// The names of pods and containers, from files that Docker, Podman and the kubelet keep anyway.
// A bad file gets one warning and names no container.
#pragma once

#include "collectors/core/workloads/identity.h"
#include "collectors/core/workloads/name_cache.h"

ContainerName names_find(NameCache *cache, const Identity *identity);

// Whether the host has a place where the name should turn up.
bool names_are_offered(NameCache *cache, const Identity *identity);
