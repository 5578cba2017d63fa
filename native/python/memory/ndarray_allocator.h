// A NumPy allocator handler that aligns. An array keeps the handler that made it.
#pragma once

#include "../support/compat.h"

// numpy_allocator(alignment, advises huge pages) gives a handler. Setting one, for the current
// context, returns the one before.
PyObject *numpy_allocator(PyObject *module, PyObject *arguments);
PyObject *set_numpy_allocator(PyObject *module, PyObject *handler);

bool is_aligning_handler(PyObject *handler);
