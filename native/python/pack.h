// The usual case of stack with small items, where planning each would cost more than its copy.
#pragma once

#include "compat.h"

typedef struct {
    int float_bits;     // that Python's floats get: 64, 32, or 0 if there must be none
    PyObject *adapters; // a set, which receives the frameworks of the tensors
    bool has_lists;     // set if any leaves were gathered into a list
} Packing;

// Copies each leaf, as it is read, into a row of a new Tensor of its own dtype. Returns a tree of
// those, with the items' structure. Strings and None are gathered into lists. `items` is a tuple.
//
// Returns None for all else: another kind of tree or leaf, leaves that are large or unlike each
// other, or one that the planner must see. The general code then deals with it, and words any
// error.
PyObject *pack_items(Packing *packing, PyObject *items);
