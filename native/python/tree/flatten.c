#include "flatten.h"

#include "../support/arena.h"
#include "../support/hooks.h"
#include "../support/recent.h"

enum {
    MAX_DEPTH = 200,
    MAX_REPEATED = 1 << 24,
    FEW_NODES = 1 << 15, // up to which a repeated container does no harm
    SIGNAL_PERIOD = 1024,
};

// The bits of Node.flags, in nodes.py.
enum { MAY_WRAP = 1, STAYS_ITSELF = 2, HAS_EXTRAS = 4 };

static PyObject *roles; // by type
static Recent recent_roles;
static PyObject *open_name, *children_name, *flags_name;

int flatten_start(void) {
    open_name = PyUnicode_InternFromString("open_node");
    children_name = PyUnicode_InternFromString("children");
    flags_name = PyUnicode_InternFromString("flags");
    return open_name && children_name && flags_name && (roles = PyDict_New()) ? 0 : -1;
}

void flatten_forget(void) {
    PyDict_Clear(roles);
    recent_clear(&recent_roles);
}

bool is_plain_container(PyObject *x) {
    return PyDict_CheckExact(x) || PyList_CheckExact(x) || PyTuple_CheckExact(x);
}

Role role_of(PyObject *x) {
    PyObject *type = (PyObject *)Py_TYPE(x), *found = recent_get(&recent_roles, type);
    if (!found) found = recent_add(&recent_roles, type, look_up(roles, type, "role_of"));
    if (!found) return ROLE_FAILED;
    const Role role = found == Py_True    ? ROLE_TENSOR
                      : found == Py_False ? ROLE_VALUE
                                          : ROLE_UNKNOWN;
    Py_DECREF(found);
    return role;
}

static int refuse(const char *problem, Py_ssize_t limit) {
    raise_returned(call_hook("bad_tree", "sn", problem, limit));
    return -1;
}

// A tree can reach its containers by so many paths that no walk would end. So one that repeats much
// of itself is measured, once.

static int measure(const Flattener *self) {
    Flattener meter = {.open = self->open, .target = self->target, .measures = true};
    int status = flatten(&meter, self->structure->nodes[0].source);
    if (status == 0 && meter.repeated > MAX_REPEATED) status = refuse("repeats", MAX_REPEATED);
    flattener_clear(&meter);
    return status;
}

// Notes that a container stands for `size` nodes. Returns the size that it had, or 0.
static Py_ssize_t remember(Flattener *self, PyObject *x, Py_ssize_t size) {
    if (!self->seen && !(self->seen = PyDict_New())) return -1;
    PyObject *identity = PyLong_FromVoidPtr(x), *known = NULL;
    int status = identity ? PyDict_GetItemRef(self->seen, identity, &known) : -1;
    const Py_ssize_t before = known ? PyLong_AsSsize_t(PyTuple_GET_ITEM(known, 0)) : 0;
    if (status == 0 && size) {
        known = Py_BuildValue("nO", size, self->measures ? x : Py_None); // so its id stays its own
        status = known ? PyDict_SetItem(self->seen, identity, known) : -1;
    }
    Py_XDECREF(known);
    Py_XDECREF(identity);
    return status < 0 ? -1 : before;
}

static int count_repeats(Flattener *self, PyObject *x, const TreeNode *node) {
    if (self->structure->count < FEW_NODES || self->repeated > FEW_NODES || node->parent < 0)
        return 0;
    // A container with no holder but its parent, and our copy of that, cannot come again.
    if (Py_REFCNT(x) <= 1 + (self->structure->nodes[node->parent].kind != NODE_TUPLE)) return 0;
    const Py_ssize_t before = remember(self, x, node->arity + 1);
    if (before < 0) return -1;
    self->repeated += before;
    return self->repeated > FEW_NODES ? measure(self) : 0;
}

static int visit(Flattener *self, PyObject *x, Py_ssize_t parent, Py_ssize_t position,
                 PyObject *key);

// These two work on a copy, which no code that a leaf runs can change under them.
static int visit_dict(Flattener *self, Py_ssize_t index, PyObject *x) {
    PyObject *copy = PyDict_Copy(x), *key, *child;
    int status = copy ? 0 : -1;
    for (Py_ssize_t at = 0; status == 0 && PyDict_Next(copy, &at, &key, &child);)
        status = visit(self, child, index, self->structure->nodes[index].arity++, key);
    Py_XDECREF(copy);
    return status;
}

static int visit_sequence(Flattener *self, Py_ssize_t index, PyObject *x) {
    PyObject *copy = PySequence_Tuple(x);
    int status = copy ? 0 : -1;
    for (Py_ssize_t at = 0; status == 0 && at < PyTuple_GET_SIZE(copy); at++)
        status = visit(self, PyTuple_GET_ITEM(copy, at), index,
                       self->structure->nodes[index].arity++, NULL);
    Py_XDECREF(copy);
    return status;
}

static int visit_on_demand(Flattener *self, Py_ssize_t index, PyObject *children) {
    const Py_ssize_t count = PySequence_Size(children);
    int status = count < 0 ? -1 : 0;
    self->on_demand++;
    for (Py_ssize_t at = 0; status == 0 && at < count; at++) {
        PyObject *child = PySequence_GetItem(children, at);
        status =
            child ? visit(self, child, index, self->structure->nodes[index].arity++, NULL) : -1;
        Py_XDECREF(child);
        if (status == 0 && self->on_release) status = self->on_release(self);
    }
    self->on_demand--;
    return status;
}

static int visit_custom(Flattener *self, Py_ssize_t index) {
    Structure *structure = self->structure;
    PyObject *custom = structure->nodes[index].custom;
    PyObject *bits = PyObject_GetAttr(custom, flags_name);
    const long flags = bits ? PyLong_AsLong(bits) : -1;
    Py_XDECREF(bits);
    PyObject *children = flags < 0 ? NULL : PyObject_GetAttr(custom, children_name);
    if (!children) return -1;
    const Py_ssize_t changes = self->changes;
    structure->nodes[index].is_wrapper = flags & MAY_WRAP; // until its child proves a container
    structure->nodes[index].has_identity = flags & STAYS_ITSELF;
    const int status = PyList_CheckExact(children) ? visit_sequence(self, index, children)
                                                   : visit_on_demand(self, index, children);
    Py_DECREF(children);
    structure->nodes[index].is_unchanged =
        flags & STAYS_ITSELF && self->on_leaf && self->changes == changes;
    if (status < 0 || !(flags & HAS_EXTRAS)) return status;
    PyObject *noted =
        call_hook("note_extras", "OOO", structure, structure_path(structure, index), custom);
    Py_XDECREF(noted);
    return noted ? 0 : -1;
}

static int visit_children(Flattener *self, Py_ssize_t index, PyObject *x) {
    const TreeNode *nodes = self->structure->nodes;
    for (Py_ssize_t above = nodes[index].parent; above >= 0; above = nodes[above].parent) {
        if (nodes[above].source == x) return refuse("cycle", 0);
    }
    if (self->depth == MAX_DEPTH) return refuse("depth", MAX_DEPTH);
    self->depth++;
    const int status = nodes[index].kind == NODE_CUSTOM ? visit_custom(self, index)
                       : nodes[index].kind == NODE_DICT ? visit_dict(self, index, x)
                                                        : visit_sequence(self, index, x);
    self->depth--;
    return status;
}

static int visit_container(Flattener *self, Py_ssize_t index, PyObject *x) {
    Structure *structure = self->structure;
    const Py_ssize_t parent = structure->nodes[index].parent;
    if (parent >= 0 && structure->nodes[parent].is_wrapper) {
        structure->nodes[parent].is_wrapper = false;
        Py_CLEAR(structure->nodes[index].path);
    }
    if (!self->measures)
        return visit_children(self, index, x) < 0
                   ? -1
                   : count_repeats(self, x, &structure->nodes[index]);
    const Py_ssize_t known = remember(self, x, 0), before = self->repeated;
    if (known < 0) return -1;
    self->repeated += known;
    if (known || self->repeated > MAX_REPEATED) return 0;
    if (visit_children(self, index, x) < 0) return -1;
    return remember(self, x, structure->count - index + self->repeated - before) < 0 ? -1 : 0;
}

static int visit_leaf(Flattener *self, PyObject *x, Role role) {
    self->structure->leaf_count++;
    if (!self->on_leaf) return self->measures ? 0 : PyList_Append(self->leaves, x);
    PyObject *result = self->on_leaf(self, x, role);
    const int status = result ? PyList_Append(self->leaves, result) : -1;
    self->changes += result != x;
    Py_XDECREF(result);
    return status;
}

// Gives the node its kind. It stays a leaf unless it is a container.
static int open_node(Flattener *self, Py_ssize_t index, PyObject *x) {
    TreeNode *node = &self->structure->nodes[index];
    if (self->is_leaf && !PyDict_CheckExact(x)) {
        PyObject *path = structure_path(self->structure, index);
        PyObject *answer = path ? PyObject_CallFunctionObjArgs(self->is_leaf, path, x, NULL) : NULL;
        const bool stays_closed = answer == Py_True;
        Py_XDECREF(answer);
        if (!answer || stays_closed) return answer ? 0 : -1;
    }
    if (is_plain_container(x)) {
        node->kind = PyDict_CheckExact(x)   ? NODE_DICT
                     : PyList_CheckExact(x) ? NODE_LIST
                                            : NODE_TUPLE;
        return 0;
    }
    PyObject *open = self->open ? Py_NewRef(self->open) : PyObject_GetAttr(hooks, open_name);
    PyObject *arguments[] = {x, index ? Py_False : Py_True, or_none(self->target)};
    PyObject *custom = open ? PyObject_Vectorcall(open, arguments, 3, NULL) : NULL;
    Py_XDECREF(open);
    if (!custom) return -1;
    if (custom == Py_None) {
        Py_DECREF(custom);
    } else {
        node->kind = NODE_CUSTOM;
        node->custom = custom;
    }
    return 0;
}

static int visit_node(Flattener *self, Py_ssize_t index, PyObject *x) {
    PyObject *type = (PyObject *)Py_TYPE(x);
    if (type == self->last_tensor_type) return visit_leaf(self, x, ROLE_TENSOR);
    const Role role = is_plain_container(x) ? ROLE_UNKNOWN : role_of(x);
    if (role == ROLE_FAILED || (role == ROLE_UNKNOWN && open_node(self, index, x) < 0)) return -1;
    if (role == ROLE_TENSOR) Py_XSETREF(self->last_tensor_type, Py_NewRef(type));
    return self->structure->nodes[index].kind == NODE_LEAF ? visit_leaf(self, x, role)
                                                           : visit_container(self, index, x);
}

static int visit(Flattener *self, PyObject *x, Py_ssize_t parent, Py_ssize_t position,
                 PyObject *key) {
    Structure *structure = self->structure;
    const Py_ssize_t index = structure->count;
    if (((index + 1) % SIGNAL_PERIOD == 0 && PyErr_CheckSignals() < 0) ||
        RESERVE(structure->nodes, structure->capacity, index + 1, structure->first_nodes) < 0)
        return -1;
    structure->nodes[structure->count++] = (TreeNode){.parent = parent,
                                                      .position = position,
                                                      .first_leaf = structure->leaf_count,
                                                      .source = x,
                                                      .key = Py_XNewRef(key)};
    const int status = visit_node(self, index, x);
    structure->nodes[index].end = structure->count;
    return status < 0 ? locate_at_node(structure, index, -1) : 0;
}

int flatten(Flattener *self, PyObject *tree) {
    if (!(self->structure = structure_new()) || !(self->leaves = PyList_New(0))) return -1;
    return visit(self, tree, -1, 0, NULL);
}

void flattener_clear(Flattener *self) {
    Py_CLEAR(self->structure);
    Py_CLEAR(self->leaves);
    Py_CLEAR(self->last_tensor_type);
    Py_CLEAR(self->seen);
}

// Another tree, by the structure of the first

typedef struct {
    Structure *structure;
    PyObject **leaves, *align;
    Py_ssize_t item;
} Follower;

static int follow(const Follower *self, Py_ssize_t index, PyObject *x);

static int follow_children(const Follower *self, Py_ssize_t index, PyObject *children) {
    const TreeNode *nodes = self->structure->nodes;
    int status = 0;
    for (Py_ssize_t at = index + 1; status == 0 && at < nodes[index].end; at = nodes[at].end) {
        PyObject *child = PySequence_GetItem(children, nodes[at].position);
        status = child ? follow(self, at, child) : -1;
        Py_XDECREF(child);
    }
    return status;
}

// Returns 1 if a key is missing.
static int follow_dict(const Follower *self, Py_ssize_t index, PyObject *dict) {
    const TreeNode *nodes = self->structure->nodes;
    int status = 0;
    for (Py_ssize_t at = index + 1; status == 0 && at < nodes[index].end; at = nodes[at].end) {
        PyObject *child;
        const int found = PyDict_GetItemRef(dict, nodes[at].key, &child);
        status = found > 0 ? follow(self, at, child) : found < 0 ? -1 : 1;
        Py_XDECREF(child);
    }
    return status;
}

static int follow(const Follower *self, Py_ssize_t index, PyObject *x) {
    const TreeNode *node = &self->structure->nodes[index];
    if (node->kind == NODE_LEAF) {
        Py_XSETREF(self->leaves[node->first_leaf], Py_NewRef(x));
        return 0;
    }
    if (node->kind == NODE_DICT && PyDict_CheckExact(x) && PyDict_GET_SIZE(x) == node->arity) {
        const int status = follow_dict(self, index, x);
        if (status <= 0) return status;
    }
    const bool is_sequence = PyList_CheckExact(x) || PyTuple_CheckExact(x);
    if ((node->kind == NODE_LIST || node->kind == NODE_TUPLE) && is_sequence &&
        Py_SIZE(x) == node->arity)
        return follow_children(self, index, x);
    PyObject *keys = node->custom ? Py_NewRef(Py_None) : structure_keys(self->structure, index);
    PyObject *children =
        keys ? PyObject_CallFunctionObjArgs(self->align, or_none(node->custom), keys, x, NULL)
             : NULL;
    const int status = children ? follow_children(self, index, children)
                                : locate_at_node(self->structure, index, self->item);
    Py_XDECREF(keys);
    Py_XDECREF(children);
    return status;
}

int flatten_up_to(Structure *structure, PyObject *tree, PyObject **leaves, PyObject *align,
                  Py_ssize_t item) {
    return follow(&(Follower){structure, leaves, align, item}, 0, tree);
}

// For Python

static PyObject *core_flatten(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                              Py_ssize_t count) {
    if (count < 1 || count > 2) return PyErr_Format(PyExc_TypeError, "takes 1 or 2 arguments");
    Flattener flattener = {.is_leaf = count > 1 && arguments[1] != Py_None ? arguments[1] : NULL};
    PyObject *result = flatten(&flattener, arguments[0]) == 0
                           ? PyTuple_Pack(2, flattener.leaves, flattener.structure)
                           : NULL;
    flattener_clear(&flattener);
    return result;
}

static bool holds_only_values(PyObject *x, int depth, int *budget) {
    if (PyUnicode_CheckExact(x) || PyLong_CheckExact(x) || PyFloat_CheckExact(x) ||
        PyBool_Check(x) || x == Py_None || PyType_Check(x) || PyFunction_Check(x))
        return true;
    const bool is_dict = PyDict_CheckExact(x) || PyODict_CheckExact(x);
    if (!depth || !(is_dict || is_plain_container(x))) return false;
    if ((*budget -= (int)Py_MIN(PyObject_Size(x), INT_MAX / 2)) < 0) return false;
    PyObject *values = is_dict ? PyDict_Values(x) : PySequence_Tuple(x);
    bool is_plain = values;
    for (Py_ssize_t i = 0; is_plain && i < PySequence_Fast_GET_SIZE(values); i++)
        is_plain = holds_only_values(PySequence_Fast_GET_ITEM(values, i), depth - 1, budget);
    Py_XDECREF(values);
    return is_plain;
}

static PyObject *is_plain_data(PyObject *Py_UNUSED(module), PyObject *x) {
    int budget = 20000;
    const bool is_plain = holds_only_values(x, 6, &budget);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(is_plain);
}

PyMethodDef flatten_functions[] = {
    {"flatten", AS_METHOD(core_flatten), METH_FASTCALL, NULL},
    {"is_plain_data", is_plain_data, METH_O, NULL},
    {0},
};
