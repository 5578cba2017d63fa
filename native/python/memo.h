// Questions about an object, as data, and a cache of what Python makes of their answers.
#pragma once

#include "compat.h"

extern PyTypeObject MemoType;

// A question is an attribute's name, a data descriptor, a function of the object, or a tuple of
// those, each of which is put to the answer before it.
PyObject *ask(PyObject *question, PyObject *object);

// While `value` is a Memo, replaces it with what that remembers for `object`. Consumes `value`,
// which may be NULL.
PyObject *recall(PyObject *value, PyObject *object);
