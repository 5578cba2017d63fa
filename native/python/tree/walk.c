#include "walk.h"

#include <structmember.h>

#include "../support/hooks.h"

enum {
    MAX_DEPTH = 200,
    FEW_ENTRIES = 1 << 15, // up to which a repeated container does no harm
    SIGNAL_PERIOD = 1024,
};

static PyObject *roles; // by type: True for a tensor, False for a plain value, None for the rest

int walks_start(void) {
    return (roles = PyDict_New()) ? 0 : -1;
}

void walks_forget(void) {
    PyDict_Clear(roles);
}

bool is_plain_container(PyObject *x) {
    return PyDict_CheckExact(x) || PyList_CheckExact(x) || PyTuple_CheckExact(x);
}

static PyObject *child_path(Frame *frame);

static PyObject *node_path(Frame *frame) { // borrowed
    if (!frame->name) frame->name = frame->parent ? child_path(frame->parent) : PyUnicode_New(0, 0);
    return frame->name;
}

static PyObject *child_path(Frame *frame) {
    PyObject *lead = node_path(frame), *key = frame->key;
    if (!lead) return NULL;
    if (!key) return PyUnicode_FromFormat("%U[%zd]", lead, frame->index);
    if (PyUnicode_CheckExact(key))
        return frame->parent ? PyUnicode_FromFormat("%U.%U", lead, key) : Py_NewRef(key);
    PyObject *step = call_hook("path_step", "OO", key, frame->parent ? Py_False : Py_True);
    PyObject *path = step ? PyUnicode_Concat(lead, step) : NULL;
    Py_XDECREF(step);
    return path;
}

PyObject *walk_path(Walk *walk) {
    return walk->frame ? child_path(walk->frame) : PyUnicode_New(0, 0);
}

static void note_failure(Walk *walk) {
    if (walk->failed_at || !failure_pending()) return;
    PyObject *error = PyErr_GetRaisedException();
    if ((walk->failed_at = walk_path(walk)))
        PyErr_SetRaisedException(error);
    else
        Py_DECREF(error);
}

// Has the whole tree measured, once, when it turns out to repeat much of itself.
static int count_repeats(Walk *walk, PyObject *node, Py_ssize_t size) {
    // A container with no holder but its parent and our copy of that cannot come again.
    if (walk->entries < FEW_ENTRIES || walk->repeated_entries > FEW_ENTRIES || Py_REFCNT(node) <= 2)
        return 0;
    if (!walk->seen && !(walk->seen = PySet_New(NULL))) return -1;
    PyObject *identity = PyLong_FromVoidPtr(node);
    const Py_ssize_t known = PySet_GET_SIZE(walk->seen);
    const int added = identity ? PySet_Add(walk->seen, identity) : -1;
    Py_XDECREF(identity);
    if (added < 0) return -1;
    if (PySet_GET_SIZE(walk->seen) == known) walk->repeated_entries += size + 1;
    if (walk->repeated_entries <= FEW_ENTRIES) return 0;
    PyObject *checked = call_hook("check_repeats", "Oi", walk->root, MAX_DEPTH);
    Py_XDECREF(checked);
    return checked ? 0 : -1;
}

static int enter(Walk *walk, Frame *frame, PyObject *node, Py_ssize_t size) {
    *frame = (Frame){walk->frame, node, .depth = walk->frame ? walk->frame->depth + 1 : 1};
    for (const Frame *ancestor = walk->frame; ancestor; ancestor = ancestor->parent) {
        if (ancestor->node != node) continue;
        raise_returned(call_hook("has_cycle", NULL));
        return -1;
    }
    if (frame->depth > MAX_DEPTH) {
        raise_returned(call_hook("too_deep", "i", MAX_DEPTH));
        return -1;
    }
    if (count_repeats(walk, node, size) < 0) return -1;
    walk->frame = frame;
    return 0;
}

static void leave(Walk *walk, Frame *frame) {
    walk->frame = frame->parent;
    Py_XDECREF(frame->name);
}

static PyObject *visit(Walk *walk, PyObject *x);

static PyObject *visit_child(Walk *walk, PyObject *child) {
    const bool is_interrupted = ++walk->entries % SIGNAL_PERIOD == 0 && PyErr_CheckSignals() < 0;
    PyObject *result = is_interrupted ? NULL : visit(walk, child);
    if (!result) note_failure(walk);
    return result;
}

// These two work on a copy, which no code that a leaf runs can change under them.
static PyObject *visit_dict(Walk *walk, PyObject *node) {
    Frame frame;
    if (enter(walk, &frame, node, PyDict_GET_SIZE(node)) < 0) return NULL;
    PyObject *copy = PyDict_Copy(node), *child;
    for (Py_ssize_t position = 0; copy && PyDict_Next(copy, &position, &frame.key, &child);) {
        PyObject *result = visit_child(walk, child);
        if (!result || (result != child && PyDict_SetItem(copy, frame.key, result) < 0))
            Py_CLEAR(copy);
        Py_XDECREF(result);
    }
    leave(walk, &frame);
    return copy;
}

static PyObject *visit_sequence(Walk *walk, PyObject *node) {
    Frame frame;
    if (enter(walk, &frame, node, Py_SIZE(node)) < 0) return NULL;
    PyObject *copy =
        PyList_CheckExact(node) ? PyList_GetSlice(node, 0, PY_SSIZE_T_MAX) : PySequence_List(node);
    for (; copy && frame.index < PyList_GET_SIZE(copy); frame.index++) {
        PyObject *result = visit_child(walk, PyList_GET_ITEM(copy, frame.index));
        if (!result || PyList_SetItem(copy, frame.index, result) < 0) Py_CLEAR(copy);
    }
    leave(walk, &frame);
    if (copy && PyTuple_CheckExact(node)) Py_SETREF(copy, PyList_AsTuple(copy));
    return copy;
}

static PyObject *apply(Walk *walk, PyObject *x, Reader *reader) {
    PyObject *result = walk->on_tensor(walk, x, reader);
    walk->changes += result != x;
    return result;
}

static PyObject *visit_tensor(Walk *walk, PyObject *x) {
    if ((PyObject *)Py_TYPE(x) != walk->last_type) {
        Reader *reader = reader_for(x);
        if (!reader) return NULL;
        Py_XSETREF(walk->last_reader, (PyObject *)reader);
        Py_XSETREF(walk->last_type, Py_NewRef(Py_TYPE(x)));
    }
    return apply(walk, x, (Reader *)walk->last_reader);
}

static PyObject *visit(Walk *walk, PyObject *x) {
    if ((PyObject *)Py_TYPE(x) == walk->last_type) return visit_tensor(walk, x);
    if (PyDict_CheckExact(x)) return visit_dict(walk, x);
    if (is_plain_container(x)) return visit_sequence(walk, x);
    PyObject *role = look_up(roles, (PyObject *)Py_TYPE(x), "role_of");
    if (!role) return NULL;
    PyObject *result = role == Py_True    ? visit_tensor(walk, x)
                       : role == Py_False ? Py_NewRef(walk->rebuilds ? x : Py_None)
                                          : call_hook("visit", "OO", walk, x);
    Py_DECREF(role);
    return result;
}

PyObject *walk_tree(Walk *walk, PyObject *tree) {
    walk->root = tree;
    PyObject *result = visit(walk, tree);
    walk->root = NULL;
    return result || !walk->failed_at ? result : reword_failure("at_path", walk->failed_at);
}

void walk_clear(Walk *walk) {
    Py_CLEAR(walk->function);
    Py_CLEAR(walk->failed_at);
    Py_CLEAR(walk->last_type);
    Py_CLEAR(walk->last_reader);
    Py_CLEAR(walk->seen);
}

static PyObject *walk_over(PyObject *self, PyObject *tree) {
    return walk_tree((Walk *)self, tree);
}

static PyObject *walk_child(PyObject *self, PyObject *child) {
    return visit((Walk *)self, child);
}

static PyObject *walk_children(PyObject *self, PyObject *arguments) {
    Walk *walk = (Walk *)self;
    PyObject *node, *keys, *children;
    Frame frame;
    if (!PyArg_ParseTuple(arguments, "OO!O", &node, &PyTuple_Type, &keys, &children) ||
        enter(walk, &frame, node, PyTuple_GET_SIZE(keys)) < 0)
        return NULL;
    const bool is_on_demand = !PyList_CheckExact(children);
    walk->has_met_on_demand |= is_on_demand;
    PyObject *results = PyList_New(0);
    for (Py_ssize_t i = 0; results && i < PyTuple_GET_SIZE(keys); i++) {
        frame.key = PyTuple_GET_ITEM(keys, i);
        PyObject *child = PySequence_GetItem(children, i);
        PyObject *result = child ? visit_child(walk, child) : NULL;
        if (!result || PyList_Append(results, result) < 0) Py_CLEAR(results);
        Py_XDECREF(child);
        Py_XDECREF(result);
        if (results && is_on_demand && walk->release && walk->release(walk) < 0) Py_CLEAR(results);
    }
    leave(walk, &frame);
    return results;
}

static PyObject *walk_tensor(PyObject *self, PyObject *arguments) {
    PyObject *x;
    Reader *given = NULL;
    if (!PyArg_ParseTuple(arguments, "O|O!", &x, &ReaderType, &given)) return NULL;
    Reader *reader = given ? (Reader *)Py_NewRef(given) : reader_for(x);
    PyObject *result = reader ? apply((Walk *)self, x, reader) : NULL;
    Py_XDECREF(reader);
    return result;
}

static PyObject *get_path(PyObject *self, void *Py_UNUSED(closure)) {
    return walk_path((Walk *)self);
}

static PyObject *get_is_at_root(PyObject *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(!((Walk *)self)->frame);
}

static PyObject *get_skipped(PyObject *self, void *Py_UNUSED(closure)) {
    Walk *walk = (Walk *)self;
    if (!walk->skipped) walk->skipped = PyDict_New();
    return Py_XNewRef(walk->skipped);
}

static PyObject *call_function(Walk *walk, PyObject *x, Reader *Py_UNUSED(reader)) {
    return PyObject_CallFunctionObjArgs(walk->function, walk, x, NULL);
}

static PyObject *walk_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"function", "rebuilds", NULL};
    PyObject *function;
    int rebuilds = true;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O|$p", names, &function, &rebuilds))
        return NULL;
    Walk *self = (Walk *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->on_tensor = call_function;
    self->function = Py_NewRef(function);
    self->rebuilds = (char)rebuilds;
    return (PyObject *)self;
}

static void walk_dealloc(PyObject *self) {
    walk_clear((Walk *)self);
    Py_XDECREF(((Walk *)self)->skipped);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"over", walk_over, METH_O, NULL},
    {"child", walk_child, METH_O, NULL},
    {"children", walk_children, METH_VARARGS, NULL},
    {"tensor", walk_tensor, METH_VARARGS, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {"path", get_path, NULL, NULL, NULL},
    {"is_at_root", get_is_at_root, NULL, NULL, NULL},
    {"skipped", get_skipped, NULL, NULL, NULL},
    {0},
};

static PyMemberDef members[] = {
    {"changes", T_PYSSIZET, offsetof(Walk, changes), READONLY, NULL},
    {"has_met_on_demand", T_BOOL, offsetof(Walk, has_met_on_demand), READONLY, NULL},
    {"rebuilds", T_BOOL, offsetof(Walk, rebuilds), READONLY, NULL},
    {0},
};

PyTypeObject WalkType = {
    STATIC_TYPE,
    .tp_name = "strideway._core.Walk",
    .tp_basicsize = sizeof(Walk),
    .tp_dealloc = walk_dealloc,
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_methods = methods,
    .tp_getset = properties,
    .tp_members = members,
    .tp_new = walk_new,
};
