#include "fill_calls.h"

#include "copy_directly.h"
#include "../support/hooks.h"
#include "overlaps.h"
#include "pack.h"
#include "../plan/planned.h"
#include "../tensor/release.h"
#include "../support/untraced.h"
#include "../plan/write_plans.h"

#include "../../core/platform.h"

static int begin_call(Py_ssize_t count, Py_ssize_t expected) {
    if (count != expected)
        return PyErr_Format(PyExc_TypeError, "takes %zd arguments", expected), -1;
    release_queued();
    return write_plans_start();
}

static PyObject *fill(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    if (is_traced()) return call_untraced(module, "fill", arguments, count, NULL);
    if (begin_call(count, 3) < 0) return NULL;
    PyObject *destination = arguments[0], *source = arguments[1], *stream = arguments[2];
    PyObject *written = stream == Py_None ? copy_directly(destination, source) : Py_NewRef(Py_None);
    if (!written) return NULL;
    Py_SETREF(written, written == Py_None
                           ? call_hook("copy_tree_into", "OOO", destination, source, stream)
                           : call_hook("note_writes", "(O)", written));
    return written;
}

static PyObject *stack(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    if (is_traced()) return call_untraced(module, "stack", arguments, count, NULL);
    if (begin_call(count, 5) < 0) return NULL;
    PyObject *hook = PyObject_GetAttrString(hooks, "stack_items");
    if (hook) Py_SETREF(hook, PyObject_Vectorcall(hook, arguments, (size_t)count, NULL));
    return hook;
}

static PyObject *pack(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *items, *large;
    Packing packing = {0};
    if (!PyArg_ParseTuple(arguments, "O!iO", &PyTuple_Type, &items, &packing.float_bits, &large) ||
        write_plans_start() < 0 || !(packing.adapters = PySet_New(NULL)))
        return NULL;
    packing.large = PyList_Check(large) ? large : NULL;
    PyObject *packed = pack_items(&packing, items);
    if (packed && packed != Py_None)
        Py_SETREF(packed, PyTuple_Pack(3, packed, packing.adapters,
                                       packing.has_lists ? Py_True : Py_False));
    Py_DECREF(packing.adapters);
    return packed;
}

static PyObject *populate(PyObject *Py_UNUSED(module), PyObject *tensor) {
    if (!Py_IS_TYPE(tensor, &TensorType)) return PyErr_Format(PyExc_TypeError, "expected a Tensor");
    const sw_view *view = &((Tensor *)tensor)->view;
    const uintptr_t start = view->low - view->low % sw_page_size();
    PyThreadState *state = PyEval_SaveThread();
    if (view->device.device_type == SW_DL_CPU) sw_populate((void *)start, view->high - start);
    PyEval_RestoreThread(state);
    Py_RETURN_NONE;
}

static PyObject *read_each(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *objects, *stream, *tensors;
    if (!PyArg_ParseTuple(arguments, "O!OO!", &PyTuple_Type, &objects, &stream, &PyList_Type,
                          &tensors) ||
        write_plans_start() < 0)
        return NULL;
    Reader *reader = NULL;
    PyTypeObject *type = NULL;
    int status = 0;
    for (Py_ssize_t i = 0; status == 0 && i < PyTuple_GET_SIZE(objects); i++) {
        PyObject *object = PyTuple_GET_ITEM(objects, i);
        if (Py_TYPE(object) != type) Py_XSETREF(reader, reader_for(object));
        type = Py_TYPE(object);
        Tensor *tensor =
            reader ? read_side(reader, object, stream == Py_None ? NULL : stream) : NULL;
        status = tensor ? PyList_Append(tensors, (PyObject *)tensor) : -1;
        Py_XDECREF(tensor);
    }
    Py_XDECREF(reader);
    return status < 0 ? NULL : Py_NewRef(Py_None);
}

static bool are_alike(const Tensor *a, const Tensor *b) {
    return a->view.dtype == b->view.dtype && a->marks == b->marks &&
           a->view.device.device_type == b->view.device.device_type &&
           a->view.device.device_id == b->view.device.device_id && same_shape(&a->view, &b->view);
}

static PyObject *all_alike(PyObject *Py_UNUSED(module), PyObject *tensors) {
    bool alike = PyTuple_Check(tensors);
    for (Py_ssize_t i = 0; alike && i < PyTuple_GET_SIZE(tensors); i++) {
        PyObject *tensor = PyTuple_GET_ITEM(tensors, i);
        alike = Py_IS_TYPE(tensor, &TensorType) &&
                are_alike((Tensor *)tensor, (Tensor *)PyTuple_GET_ITEM(tensors, 0));
    }
    return PyBool_FromLong(alike);
}

static PyObject *plan_write(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const Tensor *tensor;
    int purpose, dtype = -1;
    Target *target = NULL;
    if (!PyArg_ParseTuple(arguments, "O!i|iO!", &TensorType, &tensor, &purpose, &dtype, &TargetType,
                          &target) ||
        write_plans_start() < 0)
        return NULL;
    return plan_side(tensor, (Purpose)purpose, target,
                     dtype < 0 ? SW_DTYPE_COUNT : (sw_dtype)dtype);
}

static PyObject *planned_as(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const Tensor *tensor;
    PyObject *decision;
    if (!PyArg_ParseTuple(arguments, "O!O", &TensorType, &tensor, &decision)) return NULL;
    return planned_tensor(decision, &tensor->view);
}

static PyObject *are_direct(PyObject *Py_UNUSED(module), PyObject *records) {
    Write *writes = writes_from_list(records);
    if (!writes) return NULL;
    bool direct = true;
    for (Py_ssize_t i = 0; direct && i < PyList_GET_SIZE(records); i++)
        direct = write_is_direct(&writes[i]);
    PyMem_Free(writes);
    return PyBool_FromLong(direct);
}

static int collect(void *overlaps, Py_ssize_t first, Py_ssize_t second, bool is_source) {
    PyObject *overlap = Py_BuildValue("nnO", first, second, is_source ? Py_True : Py_False);
    const int status = overlap ? PyList_Append(overlaps, overlap) : -1;
    Py_XDECREF(overlap);
    return status;
}

static PyObject *overlaps_among(PyObject *Py_UNUSED(module), PyObject *records) {
    Write *writes = writes_from_list(records);
    PyObject *overlaps = writes ? PyList_New(0) : NULL;
    if (overlaps && find_overlaps(writes, PyList_GET_SIZE(records), collect, overlaps) < 0)
        Py_CLEAR(overlaps);
    PyMem_Free(writes);
    return overlaps;
}

static PyObject *run_writes(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *records, *result = NULL;
    int only_checks;
    if (!PyArg_ParseTuple(arguments, "Op", &records, &only_checks)) return NULL;
    Write *writes = writes_from_list(records);
    if (!writes) return NULL;
    const Py_ssize_t count = PyList_GET_SIZE(records);
    Py_ssize_t direct = 0;
    while (direct < count && write_is_direct(&writes[direct]))
        direct++;
    WritePlace failed;
    if (direct < count)
        PyErr_SetString(PyExc_ValueError, "the host's engine cannot make this write");
    else if (writes_run(writes, count, only_checks ? SW_COPY_CHECK : SW_COPY_WRITE, &failed) == 0)
        result = Py_NewRef(Py_None);
    else if (failed.write >= 0 && failure_pending())
        result = Py_BuildValue("Nnn", PyErr_GetRaisedException(), failed.write, failed.row);
    PyMem_Free(writes);
    return result;
}

static PyObject *same_bytes(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const Tensor *first, *second;
    if (!PyArg_ParseTuple(arguments, "O!O!", &TensorType, &first, &TensorType, &second))
        return NULL;
    const sw_view *a = &first->view, *b = &second->view;
    if ((a->traits | b->traits) & SW_STRIDED || sw_view_nbytes(a) != sw_view_nbytes(b) ||
        a->device.device_type != SW_DL_CPU || b->device.device_type != SW_DL_CPU)
        return PyErr_Format(PyExc_ValueError, "needs row-major host tensors of one size");
    PyThreadState *state = PyEval_SaveThread();
    const bool same = !a->count || !memcmp(a->data, b->data, (size_t)sw_view_nbytes(a));
    PyEval_RestoreThread(state);
    return PyBool_FromLong(same);
}

static PyObject *marks_of(PyObject *Py_UNUSED(module), PyObject *tensor) {
    if (!Py_IS_TYPE(tensor, &TensorType)) return PyErr_Format(PyExc_TypeError, "expected a Tensor");
    return PyLong_FromUnsignedLong(((Tensor *)tensor)->marks);
}

PyMethodDef fill_functions[] = {
    {"fill", AS_METHOD(fill), METH_FASTCALL, NULL},
    {"stack", AS_METHOD(stack), METH_FASTCALL, NULL},
    {"pack", pack, METH_VARARGS, NULL},
    {"populate", populate, METH_O, NULL},
    {"read_each", read_each, METH_VARARGS, NULL},
    {"all_alike", all_alike, METH_O, NULL},
    {"plan_write", plan_write, METH_VARARGS, NULL},
    {"planned_as", planned_as, METH_VARARGS, NULL},
    {"are_direct", are_direct, METH_O, NULL},
    {"overlaps_among", overlaps_among, METH_O, NULL},
    {"run_writes", run_writes, METH_VARARGS, NULL},
    {"same_bytes", same_bytes, METH_VARARGS, NULL},
    {"marks_of", marks_of, METH_O, NULL},
    {0},
};
