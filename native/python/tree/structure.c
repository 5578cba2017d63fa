#include "structure.h"

#include <stdatomic.h>

#include "../support/hooks.h"

// The last one's memory. To allocate so much makes malloc tidy its small blocks, on every call.
static _Atomic(Structure *) spare;

static PyObject *keys_name, *rebuild_name, *dot;

int structures_start(void) {
    keys_name = PyUnicode_InternFromString("keys");
    rebuild_name = PyUnicode_InternFromString("rebuild");
    dot = PyUnicode_InternFromString(".");
    return keys_name && rebuild_name && dot ? 0 : -1;
}

Structure *structure_new(void) {
    Structure *self = atomic_exchange(&spare, NULL);
    if (!self && !(self = PyMem_RawMalloc(sizeof *self))) return (Structure *)PyErr_NoMemory();
    PyObject_Init((PyObject *)self, &StructureType);
    self->nodes = self->first_nodes;
    self->capacity = Py_ARRAY_LENGTH(self->first_nodes);
    self->count = self->leaf_count = 0;
    self->skipped = self->paths = NULL;
    return self;
}

static void structure_dealloc(PyObject *object) {
    Structure *self = (Structure *)object;
    for (TreeNode *node = self->nodes; node < self->nodes + self->count; node++) {
        Py_XDECREF(node->key);
        Py_XDECREF(node->custom);
        Py_XDECREF(node->path);
    }
    if (self->nodes != self->first_nodes) PyMem_Free(self->nodes);
    Py_XDECREF(self->skipped);
    Py_XDECREF(self->paths);
    PyMem_RawFree(atomic_exchange(&spare, self));
}

// Paths

static PyObject *key_of(const Structure *self, const TreeNode *node) {
    PyObject *custom = self->nodes[node->parent].custom;
    if (!custom) return node->key ? Py_NewRef(node->key) : PyLong_FromSsize_t(node->position);
    PyObject *keys = PyObject_GetAttr(custom, keys_name);
    if (keys) Py_SETREF(keys, PySequence_GetItem(keys, node->position));
    return keys;
}

static PyObject *spell_path(Structure *self, const TreeNode *node) {
    if (node->parent < 0) return PyUnicode_New(0, 0);
    PyObject *lead = structure_path(self, node->parent);
    if (!lead || self->nodes[node->parent].is_wrapper) return Py_XNewRef(lead);
    PyObject *key = key_of(self, node), *step;
    if (!key) return NULL;
    if (PyUnicode_CheckExact(key))
        step = node->parent ? PyUnicode_Concat(dot, key) : Py_NewRef(key);
    else if (PyLong_CheckExact(key))
        step = PyUnicode_FromFormat("[%S]", key);
    else
        step = call_hook("path_step", "OO", key, node->parent ? Py_False : Py_True);
    Py_DECREF(key);
    if (step) Py_SETREF(step, PyUnicode_Concat(lead, step));
    return step;
}

PyObject *structure_path(Structure *self, Py_ssize_t index) {
    TreeNode *node = &self->nodes[index];
    if (node->path) return node->path;
    PyObject *path = spell_path(self, node);
    if (path && node->path) // another thread was first
        Py_DECREF(path);
    else if (path)
        node->path = path;
    return node->path;
}

PyObject *structure_keys(Structure *self, Py_ssize_t index) {
    PyObject *keys = PyTuple_New(self->nodes[index].arity);
    for (Py_ssize_t child = index + 1; keys && child < self->nodes[index].end;) {
        PyObject *key = key_of(self, &self->nodes[child]);
        if (key)
            PyTuple_SET_ITEM(keys, self->nodes[child].position, key);
        else
            Py_CLEAR(keys);
        child = self->nodes[child].end;
    }
    return keys;
}

int locate_at_node(Structure *self, Py_ssize_t node, Py_ssize_t item) {
    if (!failure_pending()) return -1;
    PyObject *error = PyErr_GetRaisedException();
    PyObject *path = self ? Py_XNewRef(structure_path(self, node)) : PyUnicode_New(0, 0);
    PyObject *number = item < 0 ? Py_NewRef(Py_None) : PyLong_FromSsize_t(item);
    raise_returned(call_hook("located", "NNN", error, path, number));
    return -1;
}

int locate_at_leaf(Structure *self, Py_ssize_t leaf, Py_ssize_t item) {
    for (Py_ssize_t node = 0; self && node < self->count; node++) {
        if (self->nodes[node].kind == NODE_LEAF && self->nodes[node].first_leaf == leaf)
            return locate_at_node(self, node, item);
    }
    return locate_at_node(NULL, 0, item);
}

static Py_ssize_t end_leaf_of(const Structure *self, const TreeNode *node) {
    return node->end < self->count ? self->nodes[node->end].first_leaf : self->leaf_count;
}

// Building

typedef struct {
    Structure *structure;
    PyObject *leaves;
    PyObject *function; // if set, it builds every container
    bool may_skip;
    PyObject *built; // by the identity of its source, a node's index and its result
} Builder;

static PyObject *build(Builder *builder, Py_ssize_t index);

static PyObject *build_dict(Builder *builder, Py_ssize_t index) {
    const TreeNode *nodes = builder->structure->nodes;
    PyObject *dict = PyDict_New();
    for (Py_ssize_t child = index + 1; dict && child < nodes[index].end; child = nodes[child].end) {
        PyObject *value = build(builder, child);
        if (!value || PyDict_SetItem(dict, nodes[child].key, value) < 0) Py_CLEAR(dict);
        Py_XDECREF(value);
    }
    return dict;
}

static PyObject *build_children(Builder *builder, Py_ssize_t index, bool as_tuple) {
    const TreeNode *nodes = builder->structure->nodes;
    PyObject *all = as_tuple ? PyTuple_New(nodes[index].arity) : PyList_New(nodes[index].arity);
    for (Py_ssize_t child = index + 1; all && child < nodes[index].end; child = nodes[child].end) {
        PyObject *value = build(builder, child);
        if (!value)
            Py_CLEAR(all);
        else
            PySequence_Fast_ITEMS(all)[nodes[child].position] = value;
    }
    return all;
}

static PyObject *rebuild(Builder *builder, Py_ssize_t index) {
    Structure *structure = builder->structure;
    PyObject *custom = structure->nodes[index].custom;
    PyObject *result = build_children(builder, index, false);
    if (!result) return NULL;
    Py_SETREF(result, PyObject_CallMethodOneArg(custom, rebuild_name, result));
    if (result || !failure_pending()) return result;
    PyObject *error = PyErr_GetRaisedException();
    return call_hook("rebuild_failed", "NOOOi", error, structure, structure_path(structure, index),
                     custom, builder->may_skip);
}

static bool have_same_leaves(const Builder *builder, const TreeNode *a, const TreeNode *b) {
    const Py_ssize_t count = end_leaf_of(builder->structure, a) - a->first_leaf;
    PyObject **leaves = PySequence_Fast_ITEMS(builder->leaves);
    return count == end_leaf_of(builder->structure, b) - b->first_leaf &&
           (!count || !memcmp(leaves + a->first_leaf, leaves + b->first_leaf,
                              (size_t)count * sizeof *leaves));
}

// An object that the tree holds twice, such as a tied parameter or layer, gives one result.
static PyObject *rebuild_once(Builder *builder, Py_ssize_t index) {
    const TreeNode *nodes = builder->structure->nodes, *node = &nodes[index];
    if (!builder->built && !(builder->built = PyDict_New())) return NULL;
    PyObject *identity = PyLong_FromVoidPtr(node->source), *known = NULL, *result = NULL;
    if (identity && PyDict_GetItemRef(builder->built, identity, &known) >= 0) {
        if (known &&
            have_same_leaves(builder, node, nodes + PyLong_AsSsize_t(PyTuple_GET_ITEM(known, 0)))) {
            result = Py_NewRef(PyTuple_GET_ITEM(known, 1));
        } else if ((result = rebuild(builder, index))) {
            Py_XSETREF(known, Py_BuildValue("nO", index, result));
            if (!known || PyDict_SetItem(builder->built, identity, known) < 0) Py_CLEAR(result);
        }
    }
    Py_XDECREF(known);
    Py_XDECREF(identity);
    return result;
}

static PyObject *build_by_function(Builder *builder, Py_ssize_t index) {
    const TreeNode *node = &builder->structure->nodes[index];
    PyObject *kind = node->kind == NODE_DICT    ? (PyObject *)&PyDict_Type
                     : node->kind == NODE_LIST  ? (PyObject *)&PyList_Type
                     : node->kind == NODE_TUPLE ? (PyObject *)&PyTuple_Type
                                                : node->custom;
    PyObject *keys = structure_keys(builder->structure, index);
    PyObject *children = keys ? build_children(builder, index, true) : NULL;
    PyObject *result =
        children ? PyObject_CallFunctionObjArgs(builder->function, kind, keys, children, NULL)
                 : NULL;
    Py_XDECREF(keys);
    Py_XDECREF(children);
    return result;
}

static PyObject *build(Builder *builder, Py_ssize_t index) {
    const TreeNode *node = &builder->structure->nodes[index];
    if (node->kind == NODE_LEAF)
        return Py_XNewRef(PyList_GetItem(builder->leaves, node->first_leaf));
    if (builder->function) return build_by_function(builder, index);
    if (node->kind == NODE_DICT) return build_dict(builder, index);
    if (node->kind != NODE_CUSTOM) return build_children(builder, index, node->kind == NODE_TUPLE);
    if (node->is_unchanged) return Py_NewRef(node->source);
    return node->has_identity ? rebuild_once(builder, index) : rebuild(builder, index);
}

static PyObject *build_tree(Builder *builder) {
    const Py_ssize_t count = builder->structure->leaf_count;
    if (!PyList_Check(builder->leaves) || PyList_GET_SIZE(builder->leaves) != count)
        return PyErr_Format(PyExc_ValueError, "expected a list of %zd leaves", count);
    PyObject *tree = build(builder, 0);
    Py_XDECREF(builder->built);
    return tree;
}

PyObject *unflatten(Structure *self, PyObject *leaves, bool may_skip) {
    return build_tree(&(Builder){self, leaves, .may_skip = may_skip});
}

// For Python. _core.pyi says what each does.

static PyObject *structure_unflatten(PyObject *self, PyObject *leaves) {
    return unflatten((Structure *)self, leaves, false);
}

static PyObject *structure_fold(PyObject *self, PyObject *arguments) {
    Builder builder = {.structure = (Structure *)self};
    if (!PyArg_UnpackTuple(arguments, "fold", 2, 2, &builder.function, &builder.leaves))
        return NULL;
    return build_tree(&builder);
}

static PyObject *structure_path_of_node(PyObject *object, PyObject *number) {
    Structure *self = (Structure *)object;
    Py_ssize_t left = PyLong_AsSsize_t(number);
    for (Py_ssize_t index = 0; left >= 0 && index < self->count; index++) {
        if (self->nodes[index].custom && !left--) return Py_XNewRef(structure_path(self, index));
    }
    return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_IndexError, "there is no such node");
}

static PyObject *get_paths(PyObject *object, void *Py_UNUSED(closure)) {
    Structure *self = (Structure *)object;
    if (self->paths) return Py_NewRef(self->paths);
    PyObject *paths = PyTuple_New(self->leaf_count);
    for (Py_ssize_t index = 0; paths && index < self->count; index++) {
        if (self->nodes[index].kind != NODE_LEAF) continue;
        PyObject *path = structure_path(self, index);
        if (path)
            PyTuple_SET_ITEM(paths, self->nodes[index].first_leaf, Py_NewRef(path));
        else
            Py_CLEAR(paths);
    }
    if (!self->paths) self->paths = Py_XNewRef(paths);
    return paths;
}

static PyObject *get_nodes(PyObject *object, void *Py_UNUSED(closure)) {
    Structure *self = (Structure *)object;
    PyObject *found = PyList_New(0);
    for (const TreeNode *node = self->nodes; found && node < self->nodes + self->count; node++) {
        if (!node->custom) continue;
        PyObject *entry =
            Py_BuildValue("Onn", node->custom, node->first_leaf, end_leaf_of(self, node));
        if (!entry || PyList_Append(found, entry) < 0) Py_CLEAR(found);
        Py_XDECREF(entry);
    }
    return found;
}

static PyObject *get_is_leaf(PyObject *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(((Structure *)self)->nodes[0].kind == NODE_LEAF);
}

static PyObject *get_skipped(PyObject *object, void *Py_UNUSED(closure)) {
    Structure *self = (Structure *)object;
    if (!self->skipped) self->skipped = PyDict_New();
    return Py_XNewRef(self->skipped);
}

PyTypeObject StructureType = {
    STATIC_TYPE,
    .tp_name = "strideway._core.Structure",
    .tp_basicsize = sizeof(Structure),
    .tp_dealloc = structure_dealloc,
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_methods = (PyMethodDef[]){{"unflatten", structure_unflatten, METH_O, NULL},
                                  {"fold", structure_fold, METH_VARARGS, NULL},
                                  {"path_of_node", structure_path_of_node, METH_O, NULL},
                                  {0}},
    .tp_getset = (PyGetSetDef[]){{"paths", get_paths, NULL, NULL, NULL},
                                 {"nodes", get_nodes, NULL, NULL, NULL},
                                 {"is_leaf", get_is_leaf, NULL, NULL, NULL},
                                 {"skipped", get_skipped, NULL, NULL, NULL},
                                 {0}},
};
