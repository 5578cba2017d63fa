#include "hooks.h"

enum { CACHE_LIMIT = 1024 };

PyObject *hooks;

PyObject *call_hook(const char *name, const char *format, ...) {
    va_list values;
    va_start(values, format);
    PyObject *arguments = Py_VaBuildValue(format ? format : "()", values);
    va_end(values);
    if (arguments && !PyTuple_Check(arguments)) Py_SETREF(arguments, PyTuple_Pack(1, arguments));
    PyObject *hook = arguments ? PyObject_GetAttrString(hooks, name) : NULL;
    PyObject *result = hook ? PyObject_Call(hook, arguments, NULL) : NULL;
    Py_XDECREF(hook);
    Py_XDECREF(arguments);
    return result;
}

PyObject *call_hook_with_keywords(const char *name, PyObject *keywords) {
    PyObject *hook = keywords ? PyObject_GetAttrString(hooks, name) : NULL;
    PyObject *result = hook ? PyObject_VectorcallDict(hook, NULL, 0, keywords) : NULL;
    Py_XDECREF(hook);
    Py_XDECREF(keywords);
    return result;
}

PyObject *raise_returned(PyObject *error) {
    if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return NULL;
}

bool failure_pending(void) {
    if (!PyErr_ExceptionMatches(PyExc_Exception) || PyErr_ExceptionMatches(PyExc_MemoryError))
        return false;
    // A signal handler is Python code, so an exception with no traceback is none of its.
    PyObject *error = PyErr_GetRaisedException(), *traceback = PyException_GetTraceback(error);
    PyObject *interrupt = traceback ? call_hook("is_interrupt", "(O)", error) : Py_NewRef(Py_False);
    const bool is_failure = interrupt == Py_False;
    Py_XDECREF(traceback);
    if (interrupt)
        PyErr_SetRaisedException(error);
    else
        Py_DECREF(error);
    Py_XDECREF(interrupt);
    return is_failure;
}

PyObject *reword_failure(const char *name, PyObject *subject) {
    if (!failure_pending()) return NULL;
    return raise_returned(call_hook(name, "ON", subject, PyErr_GetRaisedException()));
}

int raise_error(const sw_error *error) {
    raise_returned(call_hook("failed", "iy", error->code, error->message));
    return -1;
}

PyObject *cache_add(PyObject *cache, PyObject *key, PyObject *value) {
    if (!value) return NULL;
    if (PyDict_Size(cache) >= CACHE_LIMIT) PyDict_Clear(cache);
    if (PyDict_SetItem(cache, key, value) < 0) Py_CLEAR(value);
    return value;
}

PyObject *look_up(PyObject *cache, PyObject *key, const char *name) {
    PyObject *value;
    if (PyDict_GetItemRef(cache, key, &value)) return value;
    return cache_add(cache, key, call_hook(name, "(O)", key));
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

int parse_extents(PyObject *tuple, const char *name, int64_t *extents) {
    sw_error error;
    if (!PyTuple_Check(tuple)) {
        sw_fail(&error, "%s is no tuple", name);
        return raise_error(&error);
    }
    if (!sw_check_rank(PyTuple_GET_SIZE(tuple), &error)) return raise_error(&error);
    for (Py_ssize_t axis = 0; axis < PyTuple_GET_SIZE(tuple); axis++) {
        int overflow;
        extents[axis] = PyLong_AsLongLongAndOverflow(PyTuple_GET_ITEM(tuple, axis), &overflow);
        if (extents[axis] == -1 && PyErr_Occurred()) return -1;
        if (!overflow) continue;
        sw_fail(&error, "%s[%zd] overflows 64 bits", name, axis);
        return raise_error(&error);
    }
    return (int)PyTuple_GET_SIZE(tuple);
}
