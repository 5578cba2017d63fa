#include "fill.h"

#include "../plan/planned.h"
#include "../plan/route.h"
#include "../support/hooks.h"
#include "../support/settings.h"
#include "../tree/structure.h"
#include "job.h"
#include "overlaps.h"

#include "../../core/copy/copy.h"
#include "../../core/platform.h"

typedef struct {
    PyObject_HEAD
    Job job;
    PyObject *structure, *stream; // either may be None
} Fill;

static Structure *structure_of(const Fill *self) {
    return self->structure == Py_None ? NULL : (Structure *)self->structure;
}

static int add_write(Fill *self, Tensor *to, Tensor *from, Py_ssize_t leaf) {
    if (!same_shape(&to->view, &from->view)) {
        raise_returned(call_hook("unequal_shapes", "OO", to, from));
        return -1;
    }
    Route *route = route_for_write(to, PURPOSE_DESTINATION, to->view.dtype);
    if (route) Py_SETREF(route, route_for_write(from, PURPOSE_SOURCE, to->view.dtype));
    const int status = route ? job_add(&self->job, (Write){to, from, route->decision, leaf,
                                                           .is_exact = true, .must_precede = true})
                             : -1;
    Py_XDECREF(route);
    return status;
}

static PyObject *fill_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    PyObject *writes, *structure = Py_None, *stream = Py_None;
    if (!PyArg_ParseTuple(arguments, "O!|OO", &PyList_Type, &writes, &structure, &stream))
        return NULL;
    if (structure != Py_None && !Py_IS_TYPE(structure, &StructureType))
        return PyErr_Format(PyExc_TypeError, "expected a Structure");
    Fill *self = PyObject_New(Fill, type);
    if (!self) return NULL;
    job_init(&self->job);
    self->structure = Py_NewRef(structure);
    self->stream = Py_NewRef(stream);
    self->job.streams.asked = stream == Py_None ? NULL : stream;
    for (Py_ssize_t i = 0; self && i < PyList_GET_SIZE(writes); i++) {
        PyObject *write = PyList_GET_ITEM(writes, i);
        const bool is_triple = PyTuple_Check(write) && PyTuple_GET_SIZE(write) == 3;
        PyObject *const *fields = is_triple ? &PyTuple_GET_ITEM(write, 0) : NULL;
        if (!fields || !Py_IS_TYPE(fields[0], &TensorType) || !Py_IS_TYPE(fields[1], &TensorType) ||
            !PyLong_Check(fields[2])) {
            Py_DECREF(self);
            return PyErr_Format(PyExc_TypeError, "a write is two Tensors and a leaf's number");
        }
        const Py_ssize_t leaf = PyLong_AsSsize_t(fields[2]);
        if (add_write(self, (Tensor *)fields[0], (Tensor *)fields[1], leaf) == 0) continue;
        locate_at_leaf(structure_of(self), leaf, -1);
        Py_CLEAR(self);
    }
    return (PyObject *)self;
}

static void fill_dealloc(PyObject *object) {
    Fill *self = (Fill *)object;
    job_clear(&self->job);
    Py_DECREF(self->structure);
    Py_DECREF(self->stream);
    PyObject_Free(self);
}

static PyObject *outcome(Fill *self, int status) {
    if (status == 0) Py_RETURN_NONE;
    locate_at_leaf(structure_of(self), self->job.failed_leaf, self->job.failed_row);
    return NULL;
}

static PyObject *fill_check(PyObject *self, PyObject *Py_UNUSED(argument)) {
    return outcome((Fill *)self, job_check(&((Fill *)self)->job));
}

static PyObject *fill_run(PyObject *self, PyObject *Py_UNUSED(argument)) {
    return outcome((Fill *)self, job_run(&((Fill *)self)->job));
}

static PyObject *fill_report(PyObject *self, PyObject *Py_UNUSED(argument)) {
    const Job *job = &((Fill *)self)->job;
    for (const Write *write = job->writes; settings.watching && write < job->writes + job->count;
         write++) {
        PyObject *reported =
            call_hook("copied", "(N)", planned_tensor(write->decision, &write->to->view));
        if (!reported) return NULL;
        Py_DECREF(reported);
    }
    Py_RETURN_NONE;
}

static PyObject *fill_overlaps(PyObject *self, PyObject *Py_UNUSED(argument)) {
    return find_overlaps(&((Fill *)self)->job);
}

PyTypeObject FillType = {
    STATIC_TYPE,
    .tp_name = "strideway._core.Fill",
    .tp_basicsize = sizeof(Fill),
    .tp_dealloc = fill_dealloc,
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = fill_new,
    .tp_methods = (PyMethodDef[]){{"check", fill_check, METH_NOARGS, NULL},
                                  {"run", fill_run, METH_NOARGS, NULL},
                                  {"report", fill_report, METH_NOARGS, NULL},
                                  {"overlaps", fill_overlaps, METH_NOARGS, NULL},
                                  {0}},
};

static PyObject *is_borrowed(PyObject *Py_UNUSED(module), PyObject *tensors) {
    if (!PyList_Check(tensors)) return PyErr_Format(PyExc_TypeError, "expected a list");
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(tensors); i++) {
        PyObject *x = PyList_GET_ITEM(tensors, i);
        if (Py_IS_TYPE(x, &TensorType) && is_tracked(&((Tensor *)x)->view, TRACKED_BORROWED))
            Py_RETURN_TRUE;
    }
    Py_RETURN_FALSE;
}

static PyObject *same_bytes(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const Tensor *first, *second;
    if (!PyArg_ParseTuple(arguments, "O!O!", &TensorType, &first, &TensorType, &second))
        return NULL;
    const sw_view *a = &first->view, *b = &second->view;
    if ((a->traits | b->traits) & SW_STRIDED || sw_view_nbytes(a) != sw_view_nbytes(b) ||
        !sw_on_host(a) || !sw_on_host(b))
        return PyErr_Format(PyExc_ValueError, "needs row-major host tensors of one size");
    PyThreadState *state = PyEval_SaveThread();
    const bool same = !a->count || !memcmp(a->data, b->data, (size_t)sw_view_nbytes(a));
    PyEval_RestoreThread(state);
    return PyBool_FromLong(same);
}

static PyObject *unpack_bits(PyObject *Py_UNUSED(module), PyObject *arguments) {
    enum { SMALLEST_UNLOCKED = 128 << 10 };
    const Tensor *to, *from;
    Py_ssize_t first;
    if (!PyArg_ParseTuple(arguments, "O!O!n", &TensorType, &to, &TensorType, &from, &first))
        return NULL;
    const sw_view *room = &to->view, *bits = &from->view;
    if ((room->traits | bits->traits) & SW_STRIDED || room->dtype != SW_BOOL || first < 0 ||
        (first + room->count + 7) / 8 > sw_view_nbytes(bits))
        return PyErr_Format(PyExc_ValueError, "needs row-major booleans, and a bit for each");
    PyThreadState *state = room->count >= SMALLEST_UNLOCKED ? PyEval_SaveThread() : NULL;
    sw_unpack_bits((uint8_t *)room->data, (const uint8_t *)bits->data, first, room->count);
    if (state) PyEval_RestoreThread(state);
    Py_RETURN_NONE;
}

static PyObject *populate(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const Tensor *tensor;
    if (!PyArg_ParseTuple(arguments, "O!", &TensorType, &tensor)) return NULL;
    const sw_view *view = &tensor->view;
    const uintptr_t start = view->low - view->low % sw_page_size();
    PyThreadState *state = PyEval_SaveThread();
    if (sw_on_host(view)) sw_populate((void *)start, view->high - start);
    PyEval_RestoreThread(state);
    Py_RETURN_NONE;
}

PyMethodDef fill_functions[] = {
    {"is_borrowed", is_borrowed, METH_O, NULL},
    {"same_bytes", same_bytes, METH_VARARGS, NULL},
    {"unpack_bits", unpack_bits, METH_VARARGS, NULL},
    {"populate", populate, METH_VARARGS, NULL},
    {0},
};
