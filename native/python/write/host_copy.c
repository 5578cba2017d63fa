#include "host_copy.h"

#include "../support/hooks.h"
#include "../tensor/tensor.h"

// Below this the copy is over sooner than another thread could use the GIL.
enum { SMALLEST_UNLOCKED_COPY = 128 << 10 };

struct settings settings = {.alignment = 64};

static PyObject *offender_of(const sw_job *job) {
    switch (job->offender_dtype) {
    case SW_INT64: return PyLong_FromLongLong(job->offender.integer);
    case SW_UINT64: return PyLong_FromUnsignedLongLong(job->offender.natural);
    case SW_FLOAT64: return PyFloat_FromDouble(job->offender.parts[0]);
    default: return PyComplex_FromDoubles(job->offender.parts[0], job->offender.parts[1]);
    }
}

static int run_job(sw_job *job, PyObject *const *decisions, Py_ssize_t *failed) {
    PyThreadState *state = sw_job_is_brief(job) ? NULL : PyEval_SaveThread();
    const sw_job_status status = sw_job_run(job);
    if (state) PyEval_RestoreThread(state);
    if (status == SW_JOB_DONE) return 0;
    if (failed) *failed = status == SW_JOB_OVERFLOW ? job->failed : -1;
    if (status == SW_JOB_NO_MEMORY)
        PyErr_NoMemory();
    else if (status == SW_JOB_FAILED)
        raise_error(&job->error);
    else
        raise_returned(call_hook("overflowed", "ON", decisions[job->failed], offender_of(job)));
    return -1;
}

int copy_items(const sw_copy_item *items, Py_ssize_t count, sw_copy_mode mode,
               PyObject *const *decisions, Py_ssize_t *failed) {
    sw_job job = {items, count, mode, .thread_limit = settings.threads};
    return run_job(&job, decisions, failed);
}

// `cold` is known of a block among many, such as one of a model's weights, whatever its own size.
static int copy_one(const sw_view *to, const sw_view *from, unsigned marks, PyObject *decision,
                    bool cold) {
    const sw_copy_item item = {from, to, .pending = marks & MARKS_PENDING};
    sw_job job = {&item, 1, SW_COPY_WRITE, .uncached = cold, .thread_limit = settings.threads};
    return run_job(&job, &decision, NULL);
}

Owner *copy_to_new(sw_view *copy, const sw_view *view, unsigned marks, const Route *route) {
    const size_t alignment = route->alignment, configured = settings.alignment;
    copy->dtype = route->dtype;
    copy->device = view->device;
    copy->ndim = view->ndim;
    copy->shape = view->shape;
    Owner *owner = owner_allocate(copy, alignment > configured ? alignment : configured, false);
    if (owner && copy_one(copy, view, marks, route->decision, owner->block.cold) < 0)
        Py_CLEAR(owner);
    return owner;
}

PyObject *core_copy_into(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const Tensor *to, *from;
    PyObject *decision;
    if (!PyArg_ParseTuple(arguments, "O!O!O", &TensorType, &to, &TensorType, &from, &decision))
        return NULL;
    const sw_view *source = &from->view;
    sw_view destination = to->view;
    int64_t strides[SW_MAX_RANK];
    sw_error error;
    if (!(destination.traits & SW_STRIDED) && destination.count == source->count) {
        destination.ndim = source->ndim;
        destination.shape = source->shape;
        destination.strides = strides;
        if (!sw_view_validate(&destination, false, &error)) return raise_error(&error), NULL;
    }
    if (destination.device.device_type != SW_DL_CPU || source->device.device_type != SW_DL_CPU ||
        destination.traits & SW_BROADCAST || destination.ndim != source->ndim ||
        memcmp(destination.shape, source->shape, source->ndim * sizeof *source->shape))
        return PyErr_Format(
            PyExc_ValueError,
            "needs two host tensors of one shape, or a row-major destination of the source's size");
    if (copy_one(&destination, source, from->marks, decision, false) < 0) return NULL;
    Py_RETURN_NONE;
}

PyObject *core_unpack_bits(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const Tensor *to, *from;
    Py_ssize_t first;
    if (!PyArg_ParseTuple(arguments, "O!O!n", &TensorType, &to, &TensorType, &from, &first))
        return NULL;
    const sw_view *room = &to->view, *bits = &from->view;
    if ((room->traits | bits->traits) & SW_STRIDED || room->dtype != SW_BOOL || first < 0 ||
        (first + room->count + 7) / 8 > sw_view_nbytes(bits))
        return PyErr_Format(PyExc_ValueError, "needs row-major booleans, and a bit for each");
    PyThreadState *state = room->count >= SMALLEST_UNLOCKED_COPY ? PyEval_SaveThread() : NULL;
    sw_unpack_bits((uint8_t *)room->data, (const uint8_t *)bits->data, first, room->count);
    if (state) PyEval_RestoreThread(state);
    Py_RETURN_NONE;
}
