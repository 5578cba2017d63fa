// Walks a tree. Plain dicts, lists and tuples are opened here, and every other node by the hook
// `visit`, which comes back for the node's children.
#pragma once

#include "../read/reader.h"

// A node that is being visited, and the child in hand.
typedef struct Frame {
    struct Frame *parent;
    PyObject *node;
    PyObject *key; // NULL where the children go by `index`
    Py_ssize_t index;
    PyObject *name; // the node's path, once it has been asked for
    int depth;
} Frame;

typedef struct Walk {
    PyObject_HEAD
    PyObject *(*on_tensor)(struct Walk *, PyObject *x, Reader *);
    int (*release)(struct Walk *); // if set, called after each child that was made on demand
    PyObject *function;            // what a plain Walk calls on each tensor
    PyObject *root;
    PyObject *skipped;   // path -> Reason, for what is left behind; NULL until something is
    PyObject *failed_at; // the path at which the pending error arose
    // If not, the result is an outline: plain containers, with None for each leaf but a tensor.
    char rebuilds;
    char has_met_on_demand; // some mapping makes its values when they are asked for
    Py_ssize_t changes;     // how many tensors have been replaced by others
    Frame *frame;

    // Most of a tree's leaves have the type of the one before.
    PyObject *last_type, *last_reader;

    // For finding a tree that repeats its containers beyond all measure.
    Py_ssize_t entries, repeated_entries;
    PyObject *seen;
} Walk;

extern PyTypeObject WalkType;

int walks_start(void);
void walks_forget(void);

bool is_plain_container(PyObject *x);

// Visits the whole tree, and puts the path into an error.
PyObject *walk_tree(Walk *walk, PyObject *tree);

// The path of the child in hand, as in `encoder.layers[0].weight`.
PyObject *walk_path(Walk *walk);

// Lets go of all but `skipped`.
void walk_clear(Walk *walk);
