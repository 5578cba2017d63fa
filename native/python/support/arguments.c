#include "arguments.h"

int signature_start(Signature *signature) {
    for (int i = 0; i < MAX_PARAMETERS && signature->spellings[i]; i++) {
        if (!(signature->names[i] = PyUnicode_InternFromString(signature->spellings[i]))) return -1;
    }
    return 0;
}

static int parameter_called(const Signature *signature, PyObject *name) {
    for (int i = 0; i < MAX_PARAMETERS; i++) {
        if (name == signature->names[i]) return i;
    }
    for (int i = 0; i < MAX_PARAMETERS && signature->names[i]; i++) {
        if (!PyUnicode_Compare(name, signature->names[i])) return i;
    }
    return -1;
}

int signature_bind(const Signature *signature, PyObject **values, PyObject *const *arguments,
                   Py_ssize_t count, PyObject *keywords) {
    if (count > signature->required) {
        PyErr_Format(PyExc_TypeError, "only %d arguments are positional; name those after '%s'",
                     signature->required, signature->spellings[signature->required - 1]);
        return -1;
    }
    for (Py_ssize_t i = 0; i < count; i++)
        values[i] = arguments[i];
    for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); i++) {
        PyObject *name = PyTuple_GET_ITEM(keywords, i);
        const int parameter = parameter_called(signature, name);
        if (parameter < count) {
            PyErr_Format(PyExc_TypeError,
                         parameter < 0 ? "got an unexpected keyword argument %R"
                                       : "got multiple values for argument %R",
                         name);
            return -1;
        }
        PyObject *value = arguments[count + i];
        values[parameter] = value == Py_None && parameter >= signature->required ? NULL : value;
    }
    for (Py_ssize_t i = count; i < signature->required; i++) {
        if (values[i]) continue;
        PyErr_Format(PyExc_TypeError, "missing the argument '%s'", signature->spellings[i]);
        return -1;
    }
    return 0;
}

PyObject *field_of(PyObject *record, const char *name) {
    PyObject *value = PyErr_Occurred() ? NULL : PyObject_GetAttrString(record, name);
    Py_XDECREF(value); // the record holds it
    return value == Py_None ? NULL : value;
}

long integer_field_of(PyObject *record, const char *name) {
    PyObject *value = field_of(record, name);
    return value ? PyLong_AsLong(value) : 0;
}
