#include "hooks.h"

enum { CACHE_LIMIT = 1024 };

PyObject *hooks;

PyObject *raise_returned(PyObject *error) {
    if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return NULL;
}

bool failure_pending(void) {
    return PyErr_ExceptionMatches(PyExc_Exception) && !PyErr_ExceptionMatches(PyExc_MemoryError);
}

PyObject *reword_failure(const char *name, PyObject *subject) {
    if (!failure_pending()) return NULL;
    return raise_returned(CALL_HOOK(name, "ON", subject, PyErr_GetRaisedException()));
}

int raise_malformed(const sw_error *error) {
    raise_returned(CALL_HOOK("malformed", "s", error->message));
    return -1;
}

PyObject *look_up(PyObject *cache, PyObject *key, const char *name) {
    PyObject *value;
    if (PyDict_GetItemRef(cache, key, &value)) return value;
    value = CALL_HOOK(name, "(O)", key);
    if (PyDict_Size(cache) >= CACHE_LIMIT) PyDict_Clear(cache);
    if (value && PyDict_SetItem(cache, key, value) < 0) Py_CLEAR(value);
    return value;
}

PyObject *tuple_of_extents(const int64_t *extents, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *extent = PyLong_FromLongLong(extents[i]);
        if (extent)
            PyTuple_SET_ITEM(tuple, i, extent);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

PyObject *sight_of(const sw_view *view) {
    PyObject *shape = tuple_of_extents(view->shape, view->ndim);
    PyObject *strides = shape ? tuple_of_extents(view->strides, view->ndim) : NULL;
    return Py_BuildValue("KNN", (unsigned long long)(uintptr_t)view->data, shape, strides);
}
