// Reads what Python passes by name: keyword arguments, and the fields of its records.
#pragma once

#include "compat.h"

enum { MAX_PARAMETERS = 12 };

typedef struct {
    int required; // the first so many; only they may be positional
    const char *spellings[MAX_PARAMETERS];
    PyObject *names[MAX_PARAMETERS]; // set by signature_start
} Signature;

int signature_start(Signature *signature);

// Fills `values`, which starts as NULLs, with borrowed arguments. An optional None stays NULL.
// It is several times as fast as PyArg_ParseTupleAndKeywords.
int signature_bind(const Signature *signature, PyObject **values, PyObject *const *arguments,
                   Py_ssize_t count, PyObject *keywords);

// A field of a named tuple, borrowed from it. NULL for None, and on failure, so a caller reads all
// its fields and then asks PyErr_Occurred.
PyObject *field_of(PyObject *record, const char *name);
long integer_field_of(PyObject *record, const char *name); // 0 for None
