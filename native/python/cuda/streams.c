#include "streams.h"

#include "../support/hooks.h"
#include "../tensor/release.h"

#include "../../core/cuda/fence.h"

// Allocated with its owner, so that letting go cannot fail.
typedef struct {
    Deferral deferral;
    sw_fence fence;
    Release release; // of a tuple: the owner behind the fence, and the stream
} Fence;

// The fields of a Stream that are read here.
enum { STREAM_HANDLE = 0, STREAM_IS_PROXY = 2, STREAM_JOIN = 3 };

sw_stream stream_on(int device, PyObject *stream) {
    if (stream && PyTuple_Check(stream)) stream = PyTuple_GET_ITEM(stream, STREAM_HANDLE);
    const uintptr_t handle = stream ? PyLong_AsUnsignedLongMask(stream) : 0;
    return (sw_stream){device, handle ? handle : SW_LEGACY_STREAM};
}

bool is_proxy(PyObject *stream) {
    return stream && PyTuple_Check(stream) && PyTuple_GET_ITEM(stream, STREAM_IS_PROXY) == Py_True;
}

PyObject *work_stream(const sw_dl_api *api, int device) {
    void *stream = NULL;
    if (api && api->current_work_stream &&
        api->current_work_stream(SW_DL_CUDA, device, &stream) == 0)
        return PyLong_FromVoidPtr(stream);
    if (!PyErr_Occurred()) PyErr_SetString(PyExc_BufferError, "it names no current stream");
    return NULL;
}

int order_streams(sw_stream earlier, sw_stream later) {
    sw_error error;
    return sw_stream_order(earlier, later, &error) ? 0 : raise_error(&error);
}

static Release *release_of(sw_fence *fence) {
    return &((Fence *)((char *)fence - offsetof(Fence, fence)))->release;
}

static void release_behind(sw_fence *fence) {
    release_anywhere(release_of(fence));
}

static PyObject *join_of(PyObject *stream) {
    return stream && PyTuple_Check(stream) ? PyTuple_GET_ITEM(stream, STREAM_JOIN) : Py_None;
}

static bool call_join(sw_fence *fence) {
    static bool has_reported; // a failure repeats until the fence is given up
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *join = join_of(PyTuple_GET_ITEM(release_of(fence)->object, 1));
    PyObject *result = PyObject_CallNoArgs(join);
    if (!result && !has_reported) PyErr_WriteUnraisable(join);
    PyErr_Clear();
    has_reported = !result;
    Py_XDECREF(result);
    PyGILState_Release(state);
    return !has_reported;
}

// Any thread may let go, and the legacy stream waits for every thread's default stream.
static sw_stream fence_stream(sw_stream stream) {
    if (stream.handle == SW_PER_THREAD_STREAM) stream.handle = SW_LEGACY_STREAM;
    return stream;
}

void limit_held_memory(sw_stream stream) {
    sw_fences_poll();
    if (!sw_fences_may_be_over_limit(fence_stream(stream))) return;
    PyThreadState *state = PyEval_SaveThread();
    sw_fences_wait_for_limit(fence_stream(stream));
    PyEval_RestoreThread(state);
    release_queued();
}

static void set_fence(Deferral *deferral) {
    sw_fence_set(&((Fence *)deferral)->fence);
}

Owner *fenced(Owner *owner, int device, PyObject *stream) {
    const sw_stream waited_for = fence_stream(stream_on(device, stream));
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
                     .fence = {.stream = waited_for,
                               .size = owner->range.high - owner->range.low,
                               .passed = release_behind,
                               .join = join_of(stream) == Py_None ? NULL : call_join},
                     .release = {.object = held, .memory = fence}};
    owner->is_fenced = true;
    outer->holds = HOLDS_FENCE;
    outer->fence = &fence->deferral;
    outer->range.low = owner->range.low;
    outer->range.high = owner->range.high;
    return outer;
}

int record_stream(PyObject *recorder, PyObject *x, int device, PyObject *ready_on,
                  PyObject *stream) {
    if (!recorder || join_of(stream) != Py_None ||
        !sw_same_stream(stream_on(device, ready_on), stream_on(device, stream)))
        return false;
    PyObject *recorded = PyObject_CallFunction(
        recorder, "OiK", x, device, (unsigned long long)stream_on(device, stream).handle);
    const int outcome = recorded ? recorded == Py_True : -1;
    Py_XDECREF(recorded);
    return outcome;
}

Owner *share_with_stream(const sw_view *view, Owner *owner, PyObject *ready_on, PyObject *used_on) {
    const int device = view->device.device_id;
    if (view->count == 0) return (Owner *)Py_NewRef(owner);
    limit_held_memory(stream_on(device, used_on));
    if (order_streams(stream_on(device, ready_on), stream_on(device, used_on)) < 0) return NULL;
    return fenced(owner, device, used_on);
}
