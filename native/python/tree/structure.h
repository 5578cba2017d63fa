// A tree without its leaves: it names them, and builds the same tree around others.
#pragma once

#include "../support/compat.h"

typedef enum { NODE_LEAF, NODE_DICT, NODE_LIST, NODE_TUPLE, NODE_CUSTOM } NodeKind;

// They are listed with each node before its children.
typedef struct {
    NodeKind kind;
    bool is_wrapper;   // its one child is a leaf, which has the node's own path
    bool has_identity; // it is an object, and no mere record of its children
    bool is_unchanged; // `source` itself is the result
    Py_ssize_t parent, position, arity;
    Py_ssize_t end;        // the first node that is not under this one
    Py_ssize_t first_leaf; // how many leaves come before it
    PyObject *source;      // borrowed: from `custom`, or else only while it is being flattened
    PyObject *key;         // if its parent is a dict
    PyObject *custom;      // the Node of nodes.py that opened it
    PyObject *path;        // once it has been asked for
} TreeNode;

typedef struct {
    PyObject_HEAD
    TreeNode *nodes;
    Py_ssize_t count, capacity, leaf_count;
    PyObject *skipped; // path -> Reason, for what is left behind; NULL until something is
    PyObject *paths;   // of the leaves, once they have been asked for
    TreeNode first_nodes[16];
} Structure;

extern PyTypeObject StructureType;

int structures_start(void);
Structure *structure_new(void);

// As in `encoder.layers[0].weight`. Borrowed.
PyObject *structure_path(Structure *structure, Py_ssize_t node);

// A tuple with the key or the index of each child.
PyObject *structure_keys(Structure *structure, Py_ssize_t node);

// Starts the message of a pending failure with a node's path, and with the item of a batch unless
// that is negative. `structure` may be NULL. Always returns -1.
int locate_at_node(Structure *structure, Py_ssize_t node, Py_ssize_t item);
int locate_at_leaf(Structure *structure, Py_ssize_t leaf, Py_ssize_t item);

// `leaves` is a list. With `may_skip`, a node that refuses its new children stays as it was.
PyObject *unflatten(Structure *structure, PyObject *leaves, bool may_skip);
