// Shares CUDA memory with a stream: that stream waits for the memory, and its release for that
// stream.
//
// A stream is held as a Python object: its handle, or a Stream of devices.py, which keeps it alive.
#pragma once

#include "../tensor/owner.h"

#include "../../core/cuda/streams.h"

static inline bool is_cuda(const sw_view *view) {
    return view->device.device_type == SW_DL_CUDA;
}

// `stream` may be NULL for the legacy default stream.
sw_stream stream_on(int device, PyObject *stream);

// Whether it only stands in for the stream that the tensor's framework works on.
bool is_proxy(PyObject *stream);

// The current stream of the framework that has this exchange API, which may be NULL.
PyObject *work_stream(const sw_dl_api *api, int device);

int order_streams(sw_stream earlier, sw_stream later);

// Lets go of what the stream has finished with, and waits for it if it still holds too much.
void limit_held_memory(sw_stream stream);

// An owner that holds `owner` until the work that is on `stream` when it dies has been done.
Owner *fenced(Owner *owner, int device, PyObject *stream);

// Whether the allocator of `x` has undertaken to reuse its memory only after the work on `stream`,
// so that no fence is needed; or -1. `recorder` is what CudaBackend.stream_recorder gave, or NULL.
int record_stream(PyObject *recorder, PyObject *x, int device, PyObject *ready_on,
                  PyObject *stream);

// Order and a fence, for a view that is ready on one stream and will be used on another.
Owner *share_with_stream(const sw_view *view, Owner *owner, PyObject *ready_on, PyObject *used_on);
