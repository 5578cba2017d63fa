// The Arrow C data interface, for arrays of numbers and of fixed-size lists of them.
#pragma once

#include "source.h"

// `export(array, address)` fills an ArrowDeviceArray. One that is not in host memory, or has nulls
// or no numbers, is declined.
Outcome read_arrow(Source *source, PyObject *array, PyObject *export, const Item *item);

// Describes row-major memory as an ArrowArray, and calls `import` with the struct's address. Any
// axes after the first are one fixed-size list. Booleans are packed into bits, which is a copy.
PyObject *export_arrow(const sw_view *view, Owner *owner, PyObject *import);
