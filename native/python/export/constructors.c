#include "constructors.h"

#include "../tensor/tensor.h"

enum { MOST_ARGUMENTS = 8 };

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *parts; // the function, and then its arguments
    Py_ssize_t gap;  // which argument is filled in
    bool is_listed;
} Call;

static bool is_one_argument(size_t count, PyObject *keywords) {
    if (PyVectorcall_NARGS(count) == 1 && !keywords) return true;
    PyErr_SetString(PyExc_TypeError, "expected one argument");
    return false;
}

static PyObject *call(PyObject *object, PyObject *const *given, size_t count, PyObject *keywords) {
    const Call *self = (Call *)object;
    if (!is_one_argument(count, keywords)) return NULL;
    PyObject *filling = self->is_listed ? PyList_New(1) : Py_NewRef(given[0]);
    if (!filling) return NULL;
    if (self->is_listed) PyList_SET_ITEM(filling, 0, Py_NewRef(given[0]));

    PyObject *parts[1 + MOST_ARGUMENTS];
    const Py_ssize_t size = PyTuple_GET_SIZE(self->parts);
    for (Py_ssize_t i = 0; i < size; i++)
        parts[i] = i == self->gap ? filling : PyTuple_GET_ITEM(self->parts, i);
    PyObject *result =
        PyObject_Vectorcall(PyTuple_GET_ITEM(self->parts, 0), parts + 1,
                            (size_t)(size - 1) | PY_VECTORCALL_ARGUMENTS_OFFSET, NULL);
    Py_DECREF(filling);
    return result;
}

static PyObject *call_new(PyTypeObject *type, PyObject *parts, PyObject *keywords) {
    const Py_ssize_t size = PyTuple_GET_SIZE(parts);
    for (Py_ssize_t i = 1; i < size && size <= 1 + MOST_ARGUMENTS && !keywords; i++) {
        PyObject *part = PyTuple_GET_ITEM(parts, i);
        const bool is_listed = PyList_CheckExact(part) && PyList_GET_SIZE(part) == 1;
        if ((is_listed ? PyList_GET_ITEM(part, 0) : part) != Py_Ellipsis) continue;
        Call *self = PyObject_New(Call, type);
        if (!self) return NULL;
        self->vectorcall = call;
        self->parts = Py_NewRef(parts);
        self->gap = i;
        self->is_listed = is_listed;
        return (PyObject *)self;
    }
    return PyErr_Format(PyExc_TypeError,
                        "expected a function and up to %d arguments, one of them ... or [...]",
                        MOST_ARGUMENTS);
}

static void call_dealloc(PyObject *self) {
    Py_DECREF(((Call *)self)->parts);
    PyObject_Free(self);
}

PyTypeObject CallType = {
    STATIC_TYPE,
    .tp_name = "strideway._core.Call",
    .tp_basicsize = sizeof(Call),
    .tp_dealloc = call_dealloc,
    .tp_vectorcall_offset = offsetof(Call, vectorcall),
    .tp_call = PyVectorcall_Call,
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_new = call_new,
};

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyTypeObject *cls;
    PyObject *attributes, *address_name, *base_name;
} Prototype;

static PyObject *stamp(PyObject *object, PyObject *const *given, size_t count, PyObject *keywords) {
    const Prototype *self = (Prototype *)object;
    if (!is_one_argument(count, keywords)) return NULL;
    if (!Py_IS_TYPE(given[0], &TensorType))
        return PyErr_Format(PyExc_TypeError, "expected a strideway.Tensor");
    PyObject *address = PyLong_FromVoidPtr(((Tensor *)given[0])->view.data), *result = NULL;
    PyObject *attributes = address ? PyDict_Copy(self->attributes) : NULL;
    if (attributes && PyDict_SetItem(attributes, self->address_name, address) == 0 &&
        PyDict_SetItem(attributes, self->base_name, given[0]) == 0 &&
        (result = self->cls->tp_alloc(self->cls, 0)) &&
        PyObject_GenericSetDict(result, attributes, NULL) < 0)
        Py_CLEAR(result);
    Py_XDECREF(address);
    Py_XDECREF(attributes);
    return result;
}

static bool has_only_attributes(const PyTypeObject *cls) {
    const size_t pointers = (size_t)(cls->tp_dictoffset > 0) + (cls->tp_weaklistoffset > 0);
    return (size_t)cls->tp_basicsize == sizeof(PyObject) + pointers * sizeof(PyObject *) &&
           !cls->tp_itemsize && cls->tp_flags & Py_TPFLAGS_HEAPTYPE;
}

static PyObject *prototype_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"cls", "attributes", "address", "base", NULL};
    PyObject *cls, *attributes, *address_name, *base_name;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O!O!$UU", names, &PyType_Type, &cls,
                                     &PyDict_Type, &attributes, &address_name, &base_name))
        return NULL;
    if (!has_only_attributes((PyTypeObject *)cls))
        return PyErr_Format(PyExc_TypeError, "an instance of %R is more than its attributes", cls);
    Prototype *self = PyObject_New(Prototype, type);
    if (!self) return NULL;
    self->vectorcall = stamp;
    self->cls = (PyTypeObject *)Py_NewRef(cls);
    self->attributes = Py_NewRef(attributes);
    self->address_name = Py_NewRef(address_name);
    self->base_name = Py_NewRef(base_name);
    return (PyObject *)self;
}

static void prototype_dealloc(PyObject *object) {
    Prototype *self = (Prototype *)object;
    Py_DECREF(self->cls);
    Py_DECREF(self->attributes);
    Py_DECREF(self->address_name);
    Py_DECREF(self->base_name);
    PyObject_Free(self);
}

PyTypeObject PrototypeType = {
    STATIC_TYPE,
    .tp_name = "strideway._core.Prototype",
    .tp_basicsize = sizeof(Prototype),
    .tp_dealloc = prototype_dealloc,
    .tp_vectorcall_offset = offsetof(Prototype, vectorcall),
    .tp_call = PyVectorcall_Call,
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_new = prototype_new,
};
