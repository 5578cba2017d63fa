// The one object that keeps memory alive, and lets it go exactly once.
#pragma once

#include "../support/compat.h"

#include "../../core/memory.h"
#include "../../core/ranges.h"
#include "../../core/view.h"

// Lets go of an owner later, once a stream has done its work. streams.c makes them.
typedef struct Deferral {
    void (*start)(struct Deferral *);
} Deferral;

typedef struct Owner {
    PyObject_HEAD
    enum {
        HOLDS_NOTHING,
        HOLDS_LEGACY,
        HOLDS_VERSIONED,
        HOLDS_BUFFER,
        HOLDS_BLOCK,
        HOLDS_FENCE
    } holds;
    union {
        sw_dl_legacy *legacy;
        sw_dl_versioned *versioned;
        Py_buffer buffer;
        sw_block block;
        Deferral *fence;
    };
    PyObject *object; // held as well; may be NULL
    sw_range range;   // the addresses that are known to stay valid
    bool writable, is_tracked;
    bool is_fenced; // it has been behind a fence, so its memory is on a GPU
    PyObject *weak_references;
    struct Owner *next_dying;
} Owner;

extern PyTypeObject OwnerType;

Owner *owner_new(PyObject *object);

// Allocates row-major memory for the dtype and shape in `view`, and completes the view.
Owner *owner_allocate(sw_view *view, size_t alignment, bool zeroed);

static inline void owner_set_range(Owner *owner, const sw_view *view, bool writable) {
    owner->range.low = view->low;
    owner->range.high = view->high;
    owner->writable = writable;
}

static inline bool owner_covers(const Owner *owner, const sw_view *view) {
    return owner->range.low <= view->low && view->high <= owner->range.high;
}

// An owner of `parent` that, while it lives, marks the view's addresses as read-only.
Owner *owner_tracking_read_only(Owner *parent, const sw_view *view);
bool is_tracked_read_only(const sw_view *view);
