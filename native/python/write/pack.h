// The usual case of stack, with no Python code for any leaf or container.
#pragma once

#include "../support/compat.h"

typedef struct {
    int float_bits;     // that Python's floats get: 64, 32, or 0 if there must be none
    PyObject *large;    // a list for the Writes that will fill large columns; NULL to decline them
    PyObject *adapters; // a set, which receives the frameworks of the tensors
    bool has_lists;     // set if any leaves were gathered into a list
} Packing;

// Returns a tree with the items' structure. For each path it has a new Tensor of the leaves' own
// dtype, or for strings and None a list. Small leaves are copied as they are read, which costs less
// than keeping them for a job of the engine. `items` is a tuple.
//
// Returns None for all else: another kind of tree or leaf, leaves that are unlike each other, or
// one that the planner must see. The general code then deals with it, and words any error.
PyObject *pack_items(Packing *packing, PyObject *items);
