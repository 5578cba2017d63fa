// Calls a function once a stream has done all that is now queued on it, without blocking anyone.
#pragma once

#include "streams.h"

typedef struct sw_fence {
    sw_stream stream;
    size_t size;                       // of the memory that it holds
    void (*passed)(struct sw_fence *); // runs on whichever thread polls
    // For a consumer that works on a stream which it does not name: makes `stream` wait for all
    // that is queued there. It runs on the background thread, once for many fences. May be NULL.
    bool (*join)(struct sw_fence *);
    // Private.
    sw_cu_event event;
    int failures;
    _Atomic int users; // threads that are using it outside a poll, which must leave it in the list
    uint64_t number, group;
    struct sw_fence *next;
} sw_fence;

// May be called on any thread. If the driver keeps failing, `passed` is never called: to leak
// memory is safe, and to free it early is not.
void sw_fence_set(sw_fence *fence);

// Passes those that are over. A background thread does this too, but later.
void sw_fences_poll(void);

// Back pressure, for a host that runs ahead of the GPU. Before more is shared with a stream, the
// first says cheaply whether it may be holding too much, and the second then blocks until it is
// not. The latest group of fences is spared, so that the host can stay one step of a loop ahead.
bool sw_fences_may_be_over_limit(sw_stream stream);
void sw_fences_wait_for_limit(sw_stream stream);

// Blocks until every fence that is set now has passed.
bool sw_fences_finish(sw_error *error);

// Whether this thread is inside `passed` or `join`, where it must not wait for a fence.
bool sw_fences_are_calling(void);

// The fences that have been set, and have neither passed nor been given up.
int sw_fences_pending(void);

// Waits until no thread is polling or joining. No fence passes afterwards.
void sw_fences_close(void);
