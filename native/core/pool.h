// Worker threads: started at first need, asleep when idle, started anew after a fork.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { SW_MAX_THREADS = 64 };

// Handles items [begin, end). `seat` is below the thread count, and unique among running calls.
typedef void (*sw_task)(void *context, int seat, int64_t begin, int64_t end);

// Whether the last caller to ask did so a moment ago. Workers then stay awake from job to job, as
// over a model's weights, and even a short job gains from them.
bool sw_pool_is_in_demand(void);

// The cores that the caller may use. With `recent`, the last job's count may stand in for a
// system call, which is a twentieth of a short job.
int sw_pool_cores(bool recent);

// Runs `task` over [0, count), `grain` items at a time, on up to `threads` threads of which the
// caller is one. The caller works alone while the pool serves another.
void sw_parallel_for(sw_task task, void *context, int64_t count, int64_t grain, int threads);
