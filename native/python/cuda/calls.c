#include "calls.h"

#include "../support/hooks.h"
#include "../support/memo.h"
#include "../read/protocols.h"
#include "../tensor/release.h"
#include "../read/source.h"
#include "streams.h"
#include "../tensor/tensor.h"

#include "../../core/cuda/fence.h"
#include "../../core/queue.h"

static sw_stream stream_of_tensor(const Tensor *tensor) {
    return stream_on(tensor->view.device.device_id, tensor->stream);
}

static PyObject *outcome(bool done, const sw_error *error) {
    if (done) Py_RETURN_NONE;
    raise_error(error);
    return NULL;
}

static bool is_usable(sw_stream stream, sw_error *error) {
    sw_stream_state state;
    return sw_stream_ask(stream, &state, error) &&
           (state != SW_STREAM_BARRED ||
            sw_fail_as(error, SW_ERROR_GRAPH_CAPTURE,
                       "the default stream cannot be used while another captures a graph"));
}

static PyObject *cuda_zero(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const Tensor *tensor;
    if (!PyArg_ParseTuple(arguments, "O!", &TensorType, &tensor)) return NULL;
    const sw_stream stream = stream_of_tensor(tensor);
    const sw_view *view = &tensor->view;
    sw_error error;
    return outcome(is_usable(stream, &error) &&
                       sw_stream_zero(stream, view->low, view->high - view->low, &error),
                   &error);
}

static PyObject *cuda_new_stream(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int device;
    if (!PyArg_ParseTuple(arguments, "i", &device)) return NULL;
    sw_stream stream;
    sw_error error;
    if (!sw_stream_create(device, &stream, &error)) return outcome(false, &error);
    return PyLong_FromSize_t(stream.handle);
}

static PyObject *cuda_call_relaxed(PyObject *Py_UNUSED(module), PyObject *function) {
    sw_cu_enum mode = SW_CU_STREAM_CAPTURE_MODE_RELAXED;
    sw_error error;
    if (!sw_cuda_open(&error) || !SW_CUDA(&error, cuThreadExchangeStreamCaptureMode, &mode))
        return outcome(false, &error);
    PyObject *result = PyObject_CallNoArgs(function);
    sw_cuda_restore(mode);
    return result;
}

static PyObject *cuda_order(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int device;
    PyObject *earlier, *later;
    if (!PyArg_ParseTuple(arguments, "iOO", &device, &earlier, &later) ||
        order_streams(stream_on(device, earlier), stream_on(device, later)) < 0)
        return NULL;
    Py_RETURN_NONE;
}

static PyObject *cuda_finish(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int device;
    PyObject *stream;
    if (!PyArg_ParseTuple(arguments, "iO", &device, &stream)) return NULL;
    const sw_stream one = stream_on(device, stream == Py_None ? NULL : stream);
    sw_error error;
    PyThreadState *state = PyEval_SaveThread();
    const bool done =
        stream == Py_None ? sw_device_finish(device, &error) : sw_stream_finish(one, &error);
    PyEval_RestoreThread(state);
    return outcome(done, &error);
}

static PyObject *cuda_stream_state(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int device;
    PyObject *stream;
    if (!PyArg_ParseTuple(arguments, "iO", &device, &stream)) return NULL;
    sw_stream_state state;
    sw_error error;
    if (!sw_stream_ask(stream_on(device, stream), &state, &error)) return outcome(false, &error);
    return PyLong_FromLong(state);
}

static PyObject *cuda_locate(PyObject *Py_UNUSED(module), PyObject *argument) {
    const size_t address = PyLong_AsSize_t(argument);
    int device;
    sw_error error;
    if (PyErr_Occurred()) return NULL;
    if (!sw_cuda_locate(address, &device, &error)) return outcome(false, &error);
    return device < 0 ? Py_NewRef(Py_None) : PyLong_FromLong(device);
}

static PyObject *cuda_driver(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(argument)) {
    int version;
    sw_error error;
    if (!sw_cuda_open(&error) || !SW_CUDA(&error, cuDriverGetVersion, &version))
        return outcome(false, &error);
    return Py_BuildValue("ii", version, sw_cuda_device_count());
}

static PyObject *stream_of(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const Tensor *tensor;
    if (!PyArg_ParseTuple(arguments, "O!", &TensorType, &tensor)) return NULL;
    return Py_NewRef(tensor->stream ? tensor->stream : Py_None);
}

static PyObject *cuda_share(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *tensor, *stream;
    Source source;
    source_init(&source);
    if (!PyArg_ParseTuple(arguments, "OO", &tensor, &stream) || read_tensor(&source, tensor) < 0)
        return NULL;
    Py_SETREF(source.owner, share_with_stream(&source.view, source.owner, source.stream, stream));
    Py_XSETREF(source.stream, Py_NewRef(stream));
    PyObject *result = source.owner ? tensor_from_source(&source) : NULL;
    source_clear(&source, true);
    return result;
}

// These three are the parts of a function that names a stream, or adopts a tensor, without Python.

static bool has_arguments(Py_ssize_t count, Py_ssize_t expected) {
    if (count != expected) PyErr_Format(PyExc_TypeError, "takes %zd arguments", expected);
    return count == expected;
}

static PyObject *core_call_getter(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                                  Py_ssize_t count) {
    return has_arguments(count, 2) ? call_getter(arguments[0], arguments[1]) : NULL;
}

static PyObject *held_stream(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                             Py_ssize_t count) {
    if (!has_arguments(count, 3)) return NULL;
    PyObject *cls = arguments[0], *owner = arguments[2];
    if (!PyType_Check(cls) || !PyType_IsSubtype((PyTypeObject *)cls, &PyTuple_Type))
        return PyErr_Format(PyExc_TypeError, "expected a tuple's class");
    PyObject *handle = call_getter(arguments[1], owner);
    if (!handle) return NULL;
    if (!PyLong_Check(handle) || !PyLong_AsUnsignedLongMask(handle)) {
        Py_DECREF(handle);
        return PyLong_FromLong(0);
    }
    PyObject *fields = Py_BuildValue("((NOOO))", handle, owner, Py_False, Py_None);
    if (fields) Py_SETREF(fields, PyTuple_Type.tp_new((PyTypeObject *)cls, fields, NULL));
    return fields;
}

static PyObject *exchange_stream(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                                 Py_ssize_t count) {
    if (!has_arguments(count, 2)) return NULL;
    const long device = PyLong_AsLong(arguments[1]);
    return PyErr_Occurred() ? NULL : work_stream(exchange_api_from(arguments[0]), (int)device);
}

static PyObject *use_cuda_driver(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *path;
    if (!PyArg_ParseTuple(arguments, "z", &path)) return NULL;
    if (sw_fences_pending())
        return PyErr_Format(PyExc_RuntimeError, "releases are still waiting for the driver");
    sw_cuda_use_library(path);
    Py_RETURN_NONE;
}

// A release goes from its fence to the queue, so asking in that order cannot miss one.
static PyObject *releases_pending(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(argument)) {
    return PyBool_FromLong(sw_fences_pending() || !sw_queue_is_idle());
}

static PyObject *finish_releases(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(argument)) {
    sw_error error;
    return outcome(release_everything(&error), &error);
}

PyMethodDef cuda_functions[] = {
    {"cuda_zero", cuda_zero, METH_VARARGS, NULL},
    {"cuda_new_stream", cuda_new_stream, METH_VARARGS, NULL},
    {"cuda_call_relaxed", cuda_call_relaxed, METH_O, NULL},
    {"cuda_order", cuda_order, METH_VARARGS, NULL},
    {"cuda_finish", cuda_finish, METH_VARARGS, NULL},
    {"cuda_stream_state", cuda_stream_state, METH_VARARGS, NULL},
    {"cuda_locate", cuda_locate, METH_O, NULL},
    {"cuda_driver", cuda_driver, METH_NOARGS, NULL},
    {"stream_of", stream_of, METH_VARARGS, NULL},
    {"cuda_share", cuda_share, METH_VARARGS, NULL},
    {"call_getter", AS_METHOD(core_call_getter), METH_FASTCALL, NULL},
    {"held_stream", AS_METHOD(held_stream), METH_FASTCALL, NULL},
    {"exchange_stream", AS_METHOD(exchange_stream), METH_FASTCALL, NULL},
    {"use_cuda_driver", use_cuda_driver, METH_VARARGS, NULL},
    {"releases_pending", releases_pending, METH_NOARGS, NULL},
    {"finish_releases", finish_releases, METH_NOARGS, NULL},
    {0},
};
