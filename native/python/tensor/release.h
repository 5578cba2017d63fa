// Drops a Python reference from any thread, at any time, without waiting for the interpreter.
#pragma once

#include "../support/compat.h"

#include "../../core/queue.h"
#include "../../core/view.h"

typedef struct {
    sw_queued link;
    PyObject *object;
    void *memory; // freed afterwards; it may contain this struct
} Release;

void release_anywhere(Release *release);

// Runs the releases that other threads have queued.
void release_queued(void);

// Returns once all that has been dropped is released, on the GPU and on any thread.
bool release_everything(sw_error *error);

int release_start(void);
