#include "memo.h"

#include "hooks.h"

typedef struct {
    PyObject_HEAD
    PyObject *question; // None if nothing may be remembered
    PyObject *compute;
    PyObject *values; // by answer
    // Some answers are hashed by Python code, so the latest is known by its identity.
    PyObject *last_answer, *last_value;
    Lock lock;
} Memo;

static PyObject *ask_once(PyObject *question, PyObject *object) {
    const PyTypeObject *kind = Py_TYPE(question);
    if (kind == &PyUnicode_Type) return PyObject_GetAttr(object, question);
    if (kind->tp_descr_set) return kind->tp_descr_get(question, object, NULL);
    return PyObject_CallOneArg(question, object);
}

PyObject *ask(PyObject *question, PyObject *object) {
    if (!PyTuple_CheckExact(question)) return ask_once(question, object);
    PyObject *answer = Py_NewRef(object);
    for (Py_ssize_t i = 0; answer && i < PyTuple_GET_SIZE(question); i++)
        Py_SETREF(answer, ask_once(PyTuple_GET_ITEM(question, i), answer));
    return answer;
}

static void note_latest(Memo *memo, PyObject *answer, PyObject *value) {
    LOCK(&memo->lock);
    PyObject *old_answer = memo->last_answer, *old_value = memo->last_value;
    memo->last_answer = Py_NewRef(answer);
    memo->last_value = Py_NewRef(value);
    UNLOCK(&memo->lock);
    Py_XDECREF(old_answer);
    Py_XDECREF(old_value);
}

// For an object that has no answer, or one that cannot be hashed.
static PyObject *compute_afresh(const Memo *memo, PyObject *object) {
    if (PyErr_Occurred() && !failure_pending()) return NULL;
    PyErr_Clear();
    return PyObject_CallOneArg(memo->compute, object);
}

static PyObject *value_for(Memo *memo, PyObject *object) {
    PyObject *answer = memo->question == Py_None ? NULL : ask(memo->question, object);
    if (!answer) return compute_afresh(memo, object);
    LOCK(&memo->lock);
    PyObject *value = answer == memo->last_answer ? Py_NewRef(memo->last_value) : NULL;
    UNLOCK(&memo->lock);
    if (!value) {
        const int found = PyDict_GetItemRef(memo->values, answer, &value);
        if (found <= 0) value = compute_afresh(memo, object);
        if (found == 0) value = cache_add(memo->values, answer, value);
        if (found >= 0 && value) note_latest(memo, answer, value);
    }
    Py_DECREF(answer);
    return value;
}

PyObject *recall(PyObject *value, PyObject *object) {
    while (value && Py_IS_TYPE(value, &MemoType))
        Py_SETREF(value, value_for((Memo *)value, object));
    return value;
}

static PyObject *memo_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"question", "compute", NULL};
    PyObject *question, *compute;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "OO", names, &question, &compute))
        return NULL;
    Memo *self = (Memo *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->question = Py_NewRef(question);
    self->compute = Py_NewRef(compute);
    if (!(self->values = PyDict_New())) Py_CLEAR(self);
    return (PyObject *)self;
}

static void memo_dealloc(PyObject *object) {
    Memo *self = (Memo *)object;
    Py_DECREF(self->question);
    Py_DECREF(self->compute);
    Py_XDECREF(self->values);
    Py_XDECREF(self->last_answer);
    Py_XDECREF(self->last_value);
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
