// Getters, which C can call without running Python code, and a cache that is keyed by their
// results.
#pragma once

#include "compat.h"

extern PyTypeObject MemoType;

// A getter is an attribute's name, a data descriptor, a function of the object, or a tuple of
// those, each of which is put to the answer before it.
PyObject *call_getter(PyObject *getter, PyObject *object);

// While `value` is a Memo, replaces it with what that remembers for `object`. Consumes `value`,
// which may be NULL.
PyObject *memo_resolve(PyObject *value, PyObject *object);
