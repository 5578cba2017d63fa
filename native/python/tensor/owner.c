#include "owner.h"

#include "../support/hooks.h"
#include "pin.h"

#include "../../core/cuda/driver.h"

// Releasing one owner can release the next in a chain of any length. Past this depth the rest
// waits until the stack has unwound.
enum { DEEPEST_RELEASE = 16 };

static _Thread_local struct {
    int depth;
    Owner *postponed;
} releasing;

static sw_range *tracked_ranges[TRACKED_SETS];
static Lock ranges_lock;

Owner *owner_new(PyObject *object) {
    Owner *owner = PyObject_New(Owner, &OwnerType);
    if (!owner) return NULL;
#ifdef Py_GIL_DISABLED
    // Counted by no thread in particular. Otherwise a release on another thread would be left for
    // this one to finish, which may be asleep for good.
    ((PyObject *)owner)->ob_tid = 0;
    Py_SET_REFCNT(owner, 1);
#endif
    owner->holds = HOLDS_NOTHING;
    owner->object = Py_XNewRef(object);
    owner->range.low = owner->range.high = 0;
    owner->writable = owner->is_numpys = owner->is_fenced = false;
    owner->tracked = TRACKED_NONE;
    owner->weak_references = NULL;
    return owner;
}

Owner *owner_allocate(sw_view *view, size_t alignment, bool zeroed) {
    sw_error error;
    view->data = (char *)1; // any address will do until the size is known
    const bool has_size = sw_view_validate(view, false, &error);
    Owner *owner = owner_new(NULL);
    if (!owner) return NULL;
    if (!has_size || !sw_block_allocate(&owner->block, sw_view_nbytes(view), alignment, zeroed)) {
        Py_DECREF(owner);
        raise_returned(
            call_hook("too_large", "Ni", tuple_of_extents(view->shape, view->ndim), view->dtype));
        return NULL;
    }
    owner->holds = HOLDS_BLOCK;
    sw_view_place(view, owner->block.data);
    owner_set_range(owner, view, true);
    return owner;
}

int owner_pin(Owner *owner) {
    if (owner->holds != HOLDS_STORAGE || owner->storage.pin || !owner->storage.size) return 0;
    PyObject *api = owner->storage.api;
    PyObject *pin = pin_acquire(api, owner->object, owner->storage.address, owner->storage.size);
    if (pin && owner->storage.pin) // another thread was first
        pin_release(pin, api, owner->object);
    else if (pin)
        owner->storage.pin = pin;
    return pin ? 0 : -1;
}

Owner *owner_tracking(Owner *parent, const sw_view *view, Tracked set) {
    Owner *owner = owner_new((PyObject *)parent);
    if (!owner) return NULL;
    owner_set_range(owner, view, set != TRACKED_READ_ONLY);
    owner->tracked = set;
    LOCK(&ranges_lock);
    tracked_ranges[set] = sw_ranges_insert(tracked_ranges[set], &owner->range);
    UNLOCK(&ranges_lock);
    return owner;
}

bool is_tracked(const sw_view *view, Tracked set) {
    LOCK(&ranges_lock);
    const bool found = sw_ranges_overlap(tracked_ranges[set], view->low, view->high);
    UNLOCK(&ranges_lock);
    return found;
}

// A deleter may be Python code, which must not see, or replace, an exception in flight. While the
// interpreter is being torn down that code may be gone, so the tensor is leaked.
static void call_deleter(Owner *owner) {
    if (Py_IsFinalizing()) return;
    PyObject *in_flight = PyErr_GetRaisedException();
    if (owner->holds == HOLDS_LEGACY && owner->legacy->deleter)
        owner->legacy->deleter(owner->legacy);
    if (owner->holds == HOLDS_VERSIONED && owner->versioned->deleter)
        owner->versioned->deleter(owner->versioned);
    if (PyErr_Occurred()) PyErr_WriteUnraisable(NULL);
    if (in_flight) PyErr_SetRaisedException(in_flight);
}

static void release(Owner *owner) {
    // This may come at any time, and a producer's cudaFree must not break a graph capture.
    sw_cu_enum mode;
    const bool is_relaxed = owner->is_fenced && sw_cuda_relax(&mode);
    switch (owner->holds) {
    case HOLDS_NOTHING: break;
    case HOLDS_LEGACY:
    case HOLDS_VERSIONED: call_deleter(owner); break;
    case HOLDS_BUFFER: PyBuffer_Release(&owner->buffer); break;
    case HOLDS_BLOCK: sw_block_free(&owner->block); break;
    case HOLDS_FENCE: owner->fence->start(owner->fence); break;
    case HOLDS_STORAGE:
        if (owner->storage.pin) pin_release(owner->storage.pin, owner->storage.api, owner->object);
        Py_DECREF(owner->storage.api);
        break;
    }
    Py_XDECREF(owner->object);
    if (is_relaxed) sw_cuda_restore(mode);
    PyObject_Free(owner);
}

static void owner_dealloc(PyObject *self) {
    Owner *owner = (Owner *)self;
    if (owner->weak_references) PyObject_ClearWeakRefs(self);
    if (owner->tracked) {
        LOCK(&ranges_lock);
        tracked_ranges[owner->tracked] =
            sw_ranges_remove(tracked_ranges[owner->tracked], &owner->range);
        UNLOCK(&ranges_lock);
    }
    if (releasing.depth == DEEPEST_RELEASE) {
        owner->next_dying = releasing.postponed;
        releasing.postponed = owner;
        return;
    }
    releasing.depth++;
    release(owner);
    while (releasing.depth == 1 && (owner = releasing.postponed)) {
        releasing.postponed = owner->next_dying;
        release(owner);
    }
    releasing.depth--;
}

// NumPy asks an array's base for a writable buffer before it lets the array be unfrozen.
static int owner_getbuffer(PyObject *self, Py_buffer *buffer, int flags) {
    const Owner *owner = (Owner *)self;
    return PyBuffer_FillInfo(buffer, self, (void *)owner->range.low,
                             (Py_ssize_t)(owner->range.high - owner->range.low), !owner->writable,
                             flags);
}

PyTypeObject OwnerType = {
    STATIC_TYPE,
    .tp_name = "strideway._core.Owner",
    .tp_basicsize = sizeof(Owner),
    .tp_dealloc = owner_dealloc,
    .tp_as_buffer = &(PyBufferProcs){.bf_getbuffer = owner_getbuffer},
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_weaklistoffset = offsetof(Owner, weak_references),
};
