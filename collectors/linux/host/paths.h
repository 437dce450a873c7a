// Where the host's file systems are; in a container they are often mounted elsewhere.
#pragma once

typedef struct {
    const char *sysfs;
    const char *procfs;
    const char *rootfs;
    const char *cgroupfs;     // NULL: found in the mount table
    const char *tracefs;      // likewise
    const char *event_tables; // perf's JSON; NULL for the built-in tables alone
} HostPaths;
