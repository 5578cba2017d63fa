// NumPy arrays, made and read through NumPy's C API.
#pragma once

#include "../tensor/owner.h"

// load_numpy({type number: dtype index})
PyObject *load_numpy(PyObject *module, PyObject *dtypes);

// Whether an array or a memoryview shows writable memory that NumPy's own allocator gave.
bool is_in_numpys_memory(PyObject *object);

PyObject *ndarray_new(const sw_view *view, PyObject *descriptor, Owner *owner, bool writable);
