// NumPy arrays, made and read through NumPy's C API.
#pragma once

#include "owner.h"

// load_numpy({type number: dtype index})
PyObject *load_numpy(PyObject *module, PyObject *dtypes);

PyObject *ndarray_new(const sw_view *view, PyObject *descriptor, Owner *owner, bool writable);
