// The one object that keeps memory alive, and lets it go exactly once.
#pragma once

#include "../support/enums.h"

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
        HOLDS_FENCE,
        HOLDS_STORAGE, // which is `object`
    } holds;
    union {
        sw_dl_legacy *legacy;
        sw_dl_versioned *versioned;
        Py_buffer buffer;
        sw_block block;
        Deferral *fence;
        struct {
            PyObject *api, *pin; // see pin.h; `pin` is NULL until the memory is shared
            size_t address, size;
        } storage;
    };
    PyObject *object; // held as well; may be NULL
    sw_range range;   // the addresses that are known to stay valid
    bool writable;
    bool is_numpys;  // see MARK_NUMPY_OWNED
    Tracked tracked; // the set that `range` is in
    bool is_fenced;  // it has been behind a fence, so its memory is on a GPU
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

// Before memory is shared, makes sure that its storage, if it has one, cannot take it away.
int owner_pin(Owner *owner);

// An owner of `parent` that, while it lives, keeps the view's addresses in a set.
Owner *owner_tracking(Owner *parent, const sw_view *view, Tracked set);
bool is_tracked(const sw_view *view, Tracked set);
