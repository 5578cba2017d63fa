#include "streams.h"

#include "hooks.h"
#include "release.h"

#include "../core/cuda/fence.h"

// Allocated with its owner, so that letting go cannot fail.
typedef struct {
    Deferral deferral;
    sw_fence fence;
    Release release; // of a tuple: the owner behind the fence, and the stream
} Fence;

sw_stream stream_on(int device, PyObject *stream) {
    if (stream && PyTuple_Check(stream)) stream = PyTuple_GET_ITEM(stream, 0);
    const uintptr_t handle = stream ? PyLong_AsUnsignedLongMask(stream) : 0;
    return (sw_stream){device, handle ? handle : SW_LEGACY_STREAM};
}

int order_streams(sw_stream earlier, sw_stream later) {
    sw_error error;
    return sw_stream_order(earlier, later, &error) ? 0 : raise_error(&error);
}

static void release_behind(sw_fence *fence) {
    release_anywhere(&((Fence *)((char *)fence - offsetof(Fence, fence)))->release);
}

static void set_fence(Deferral *deferral) {
    sw_fence_set(&((Fence *)deferral)->fence);
}

Owner *fenced(Owner *owner, int device, PyObject *stream) {
    sw_stream waited_for = stream_on(device, stream);
    // Any thread may let go, and the legacy stream waits for every thread's default stream.
    if (waited_for.handle == SW_PER_THREAD_STREAM) waited_for.handle = SW_LEGACY_STREAM;
    if (owner->holds == HOLDS_FENCE) {
        const Fence *earlier = (Fence *)owner->fence;
        PyObject *kept = PyTuple_GET_ITEM(earlier->release.object, 1);
        const bool needs_keeping = stream && stream != kept && !PyLong_Check(stream);
        if (!needs_keeping && sw_same_stream(earlier->fence.stream, waited_for))
            return (Owner *)Py_NewRef(owner);
        // Each fence holds the memory by itself, so they need not form a chain.
        owner = (Owner *)PyTuple_GET_ITEM(earlier->release.object, 0);
    }
    // What cannot be waited for now could never be released later.
    sw_cu_context context;
    sw_error error;
    if (!sw_cuda_context(device, &context, &error)) {
        raise_error(&error);
        return NULL;
    }

    // Without the GIL, the tuple ends on this thread, where Python would end the source anyway.
    // That keeps the source's finaliser inside the owner's relaxed capture mode.
    Fence *fence = sw_malloc(sizeof *fence);
    PyObject *held = fence ? PyTuple_Pack(2, owner, stream ? stream : Py_None) : PyErr_NoMemory();
    Owner *outer = held ? owner_new(NULL) : NULL;
    if (!outer) {
        Py_XDECREF(held);
        free(fence);
        return NULL;
    }
    *fence = (Fence){.deferral = {set_fence},
                     .fence = {.stream = waited_for, .passed = release_behind},
                     .release = {.object = held, .memory = fence}};
    owner->is_fenced = true;
    outer->holds = HOLDS_FENCE;
    outer->fence = &fence->deferral;
    outer->range.low = owner->range.low;
    outer->range.high = owner->range.high;
    return outer;
}

Owner *share_with_stream(const sw_view *view, Owner *owner, PyObject *ready_on, PyObject *used_on) {
    const int device = view->device.device_id;
    if (view->count == 0) return (Owner *)Py_NewRef(owner);
    sw_fences_poll(); // so that a fast loop does not pile up memory between the thread's polls
    if (order_streams(stream_on(device, ready_on), stream_on(device, used_on)) < 0) return NULL;
    return fenced(owner, device, used_on);
}
