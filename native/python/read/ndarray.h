// NumPy arrays, made and read through NumPy's C API.
#pragma once

#include "../tensor/owner.h"

// load_numpy({type number: dtype index})
PyObject *load_numpy(PyObject *module, PyObject *dtypes);

// numpy_allocator(alignment, advises huge pages) gives a handler. Setting one, for the current
// context, returns the one before.
PyObject *numpy_allocator(PyObject *module, PyObject *arguments);
PyObject *set_numpy_allocator(PyObject *module, PyObject *handler);

PyObject *ndarray_new(const sw_view *view, PyObject *descriptor, Owner *owner, bool writable);
