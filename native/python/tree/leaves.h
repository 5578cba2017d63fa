// Reads a tree's leaves. One that is no tensor, or holds no numbers, is passed over.
#pragma once

#include "../read/reader.h"
#include "flatten.h"

// Most leaves have the type of the one before. A zeroed one is empty.
typedef struct {
    PyObject *type;
    Reader *reader;
    const ReadSpec *passed; // for Request.passed
} LastReader;

void last_reader_clear(LastReader *last);

// The leaf's Reader, or None. If the leaf holds tensors all the same, that is noted in the
// structure's `skipped`, or raised if it is the root. Without `may_load`, an array that would have
// to be loaded is only described.
PyObject *leaf_reader(LastReader *last, Structure *structure, Py_ssize_t node, PyObject *x,
                      Role role, bool may_load);

// After a leaf has failed to be read: 0 if it is left behind, and -1 if the failure stands.
int leave_behind(Structure *structure, Py_ssize_t node, PyObject *x);

extern PyMethodDef leaf_functions[];
