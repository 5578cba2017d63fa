#include "job_streams.h"

#include "../support/hooks.h"

static UsedStream *entry_for(JobStreams *self, int device, PyObject *object) {
    const sw_stream stream = stream_on(device, object);
    for (UsedStream *used = self->used; used < self->used + self->count; used++) {
        if (sw_same_stream(used->stream, stream)) return used;
    }
    if (RESERVE(self->used, self->capacity, self->count + 1, NULL) < 0) return NULL;
    self->used[self->count] = (UsedStream){.stream = stream, .object = Py_XNewRef(object)};
    return &self->used[self->count++];
}

int job_streams_add(JobStreams *self, const Part *tensor, Use use) {
    const int device = tensor->view.device.device_id;
    PyObject *stream = tensor->marks & MARK_NO_STREAM
                           ? call_hook("wait_for_device", "ii", device, 0)
                       : tensor->stream ? Py_NewRef(tensor->stream)
                                        : PyLong_FromLong(0);
    UsedStream *used = stream ? entry_for(self, device, stream) : NULL;
    const bool is_unknown = is_proxy(stream), is_written = use >= USE_WRITE_NEW;
    Py_XDECREF(stream);
    if (!used) return -1;
    used->is_written |= is_written;
    used->follows |= use != USE_READ_IMMUTABLE;
    self->host_waits |= is_unknown && (use == USE_READ_FIRST || use == USE_WRITE);
    if (!is_written) self->source_bytes += tensor->view.high - tensor->view.low;
    PyObject **owners = is_written ? &self->destinations : &self->sources;
    if (!*owners && !(*owners = PyList_New(0))) return -1;
    return PyList_Append(*owners, (PyObject *)tensor->owner);
}

static int working_index(const JobStreams *self, int device) {
    for (int i = 0; i < self->working_count; i++) {
        if (self->working[i].device == device) return i;
    }
    return -1;
}

// On each GPU it is a destination's stream, or else a source's. `stream=` stands for the first.
static int choose_working(JobStreams *self) {
    self->working = PyMem_New(sw_stream, self->count);
    self->working_objects = PyMem_New(PyObject *, self->count);
    if (!self->working || !self->working_objects) return PyErr_NoMemory(), -1;
    for (int wants_written = 1; wants_written >= 0; wants_written--) {
        for (const UsedStream *used = self->used; used < self->used + self->count; used++) {
            const int device = used->stream.device;
            if (used->is_written != wants_written || working_index(self, device) >= 0) continue;
            PyObject *object = self->asked && !self->working_count ? self->asked : used->object;
            self->working_objects[self->working_count] = object;
            self->working[self->working_count++] = stream_on(device, object);
        }
    }
    return 0;
}

static bool check_capture(const JobStreams *self, const UsedStream *used, sw_stream working,
                          sw_error *error) {
    sw_stream_state own, state;
    if (!sw_stream_ask(working, &state, error) || !sw_stream_ask(used->stream, &own, error))
        return false;
    if (state == SW_STREAM_CAPTURING)
        return !self->host_waits ||
               sw_fail_as(error, SW_ERROR_GRAPH_CAPTURE,
                          "a tensor's stream is unknown, so the host must wait for the copy, which "
                          "cannot be done while a graph is captured");
    return (state == SW_STREAM_LIVE && own == SW_STREAM_LIVE) ||
           sw_fail_as(
               error, SW_ERROR_GRAPH_CAPTURE,
               "the copy would be made on a stream outside the graph that is being captured");
}

int job_streams_begin(JobStreams *self) {
    if (self->working) return 0;
    if (choose_working(self) < 0) return -1;
    sw_error error;
    for (const UsedStream *used = self->used; used < self->used + self->count; used++) {
        const sw_stream working = self->working[working_index(self, used->stream.device)];
        if (!check_capture(self, used, working, &error)) return raise_error(&error);
    }
    for (int i = 0; i < self->working_count; i++)
        limit_held_memory(self->working[i]);
    for (const UsedStream *used = self->used; used < self->used + self->count; used++) {
        if (order_streams(used->stream, self->working[working_index(self, used->stream.device)]) <
            0)
            return -1;
    }
    return 0;
}

static int order_followers(const JobStreams *self) {
    for (const UsedStream *used = self->used; used < self->used + self->count; used++) {
        const sw_stream working = self->working[working_index(self, used->stream.device)];
        if (used->follows && order_streams(working, used->stream) < 0) return -1;
    }
    sw_error error;
    bool finished = true;
    PyThreadState *state = self->host_waits ? PyEval_SaveThread() : NULL;
    for (int i = 0; state && finished && i < self->working_count; i++)
        finished = sw_stream_finish(self->working[i], &error);
    if (state) PyEval_RestoreThread(state);
    return finished ? 0 : raise_error(&error);
}

// A destination that is written on its own stream is its framework's to keep, as after any kernel.
static bool is_written_elsewhere(const JobStreams *self) {
    for (const UsedStream *used = self->used; used < self->used + self->count; used++) {
        if (used->is_written &&
            !sw_same_stream(used->stream, self->working[working_index(self, used->stream.device)]))
            return true;
    }
    return false;
}

// Keeps the tensors alive until the work is done. To leak them is safe, and to free them is not.
static int hold(const JobStreams *self, PyObject *destinations) {
    if (!self->sources && !destinations) return 0;
    PyObject *both = PyTuple_Pack(2, or_none(self->sources), or_none(destinations));
    Owner *all = both ? owner_new(both) : NULL;
    int status = all ? 0 : -1;
    if (all) all->range.high = self->source_bytes;
    for (int i = 0; status == 0 && i < self->working_count; i++) {
        Owner *held = fenced(all, self->working[i].device, self->working_objects[i]);
        status = held ? 0 : -1;
        Py_XDECREF(held);
    }
    if (status < 0) {
        Py_XINCREF(self->sources);
        Py_XINCREF(destinations);
    }
    Py_XDECREF(all);
    Py_XDECREF(both);
    return status;
}

int job_streams_end(JobStreams *self) {
    PyObject *failure = PyErr_GetRaisedException();
    if (order_followers(self) < 0 && !failure) failure = PyErr_GetRaisedException();
    PyErr_Clear();
    const bool is_over = !failure && (self->host_waits || !self->destinations);
    const bool holds_all = failure || is_written_elsewhere(self);
    const int status = is_over ? 0 : hold(self, holds_all ? self->destinations : NULL);
    if (failure) PyErr_SetRaisedException(failure);
    return failure ? -1 : status;
}

void job_streams_clear(JobStreams *self) {
    for (Py_ssize_t i = 0; i < self->count; i++)
        Py_XDECREF(self->used[i].object);
    PyMem_Free(self->used);
    PyMem_Free(self->working);
    PyMem_Free(self->working_objects);
    Py_XDECREF(self->sources);
    Py_XDECREF(self->destinations);
    *self = (JobStreams){0};
}
