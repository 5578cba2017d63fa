#include "untraced.h"

#include "hooks.h"

// The evaluator may stay replaced, by a debugger or for another thread.
static _Thread_local bool opted_out;

bool is_traced(void) {
    return _PyInterpreterState_GetEvalFrameFunc(PyInterpreterState_Get()) !=
               _PyEval_EvalFrameDefault &&
           !opted_out;
}

// OPT_OUTS maps a module to the decorator in it. It is data, since a hook would be traced too.
static PyObject *decorated(PyObject *function) {
    PyObject *opt_outs = PyObject_GetAttrString(hooks, "OPT_OUTS"), *name, *decorator;
    if (!opt_outs) Py_CLEAR(function);
    for (Py_ssize_t at = 0; function && PyDict_Next(opt_outs, &at, &name, &decorator);) {
        PyObject *module = PyImport_GetModule(name);
        if (module) Py_SETREF(function, PyObject_CallMethodOneArg(module, decorator, function));
        if (PyErr_Occurred()) Py_CLEAR(function);
        Py_XDECREF(module);
    }
    Py_XDECREF(opt_outs);
    return function;
}

PyObject *call_untraced(PyObject *module, const char *name, PyObject *const *arguments,
                        Py_ssize_t count, PyObject *keywords) {
    PyObject *function = PyObject_GetAttrString(module, name);
    if (!function || !(function = decorated(function))) return NULL;
    opted_out = true;
    PyObject *result = PyObject_Vectorcall(function, arguments, count, keywords);
    opted_out = false;
    Py_DECREF(function);
    return result;
}
