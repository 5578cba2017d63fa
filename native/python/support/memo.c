#include "memo.h"

#include "hooks.h"
#include "recent.h"

typedef struct {
    PyObject_HEAD
    PyObject *getter; // None if nothing may be remembered
    PyObject *compute;
    PyObject *values; // by answer
    Recent recent;    // some answers are hashed by Python code
} Memo;

static PyObject *call_one_getter(PyObject *getter, PyObject *object) {
    const PyTypeObject *kind = Py_TYPE(getter);
    if (kind == &PyUnicode_Type) return PyObject_GetAttr(object, getter);
    if (kind->tp_descr_set) return kind->tp_descr_get(getter, object, NULL);
    if (kind == &PyMethodDescr_Type) { // a call costs as much as the simplest of these methods
        const PyMethodDef *method = ((PyMethodDescrObject *)getter)->d_method;
        if (method->ml_flags == METH_NOARGS && PyObject_TypeCheck(object, PyDescr_TYPE(getter)))
            return method->ml_meth(object, NULL);
    }
    return PyObject_CallOneArg(getter, object);
}

PyObject *call_getter(PyObject *getter, PyObject *object) {
    if (!PyTuple_CheckExact(getter)) return call_one_getter(getter, object);
    PyObject *answer = Py_NewRef(object);
    for (Py_ssize_t i = 0; answer && i < PyTuple_GET_SIZE(getter); i++)
        Py_SETREF(answer, call_one_getter(PyTuple_GET_ITEM(getter, i), answer));
    return answer;
}

// For an object that has no answer, or one that cannot be hashed.
static PyObject *compute_afresh(const Memo *memo, PyObject *object) {
    if (PyErr_Occurred() && !failure_pending()) return NULL;
    PyErr_Clear();
    return PyObject_CallOneArg(memo->compute, object);
}

static PyObject *value_for(Memo *memo, PyObject *object) {
    PyObject *answer = memo->getter == Py_None ? NULL : call_getter(memo->getter, object);
    if (!answer) return compute_afresh(memo, object);
    PyObject *value = recent_get(&memo->recent, answer);
    if (!value) {
        const int found = PyDict_GetItemRef(memo->values, answer, &value);
        if (found <= 0) value = compute_afresh(memo, object);
        if (found == 0) value = cache_add(memo->values, answer, value);
        if (found >= 0) recent_add(&memo->recent, answer, value);
    }
    Py_DECREF(answer);
    return value;
}

PyObject *memo_resolve(PyObject *value, PyObject *object) {
    while (value && Py_IS_TYPE(value, &MemoType))
        Py_SETREF(value, value_for((Memo *)value, object));
    return value;
}

static PyObject *memo_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"getter", "compute", NULL};
    PyObject *getter, *compute;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "OO", names, &getter, &compute))
        return NULL;
    Memo *self = (Memo *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->getter = Py_NewRef(getter);
    self->compute = Py_NewRef(compute);
    if (!(self->values = PyDict_New())) Py_CLEAR(self);
    return (PyObject *)self;
}

static void memo_dealloc(PyObject *object) {
    Memo *self = (Memo *)object;
    Py_DECREF(self->getter);
    Py_DECREF(self->compute);
    Py_XDECREF(self->values);
    recent_clear(&self->recent);
    Py_TYPE(object)->tp_free(object);
}

PyTypeObject MemoType = {
    STATIC_TYPE,
    .tp_name = "strideway._core.Memo",
    .tp_basicsize = sizeof(Memo),
    .tp_dealloc = memo_dealloc,
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = memo_new,
};
