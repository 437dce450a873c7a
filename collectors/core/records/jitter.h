// Keeps a sampling clock from beating with a periodic load, by giving it a new period now and then.
//
// The kernel's timer has one fixed period, so it meets a load with a like period always in the same
// phase. Here it runs a little fast or slow by turns, at random, but stays within a few ticks of a
// steady clock. So each sample still weighs the period that was asked for, and totals stay right.
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t asked_ns;   // the period that a sample weighs; 0 for an event that is left alone
    uint64_t period_ns;  // the one in force
    uint64_t started_ns; // when it came into force
    uint64_t steady_ns;  // when a steady clock would have ticked as often as this one had then
    uint64_t due_ns;     // for the next jitter_advance
} Jitter;

// False for an event that is left alone, as all but clocks are. Otherwise it is due at once.
bool jitter_init(Jitter *jitter, const struct perf_event_attr *attr);

// Chooses the next `period_ns` and `due_ns`. The caller then gives that period to the event on each
// CPU by PERF_EVENT_IOC_PERIOD, which drops the period under way and starts a whole one.
void jitter_advance(Jitter *jitter, size_t cpus);
