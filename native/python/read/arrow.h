// The Arrow C data interface, for arrays of numbers and of fixed-size lists of them.
#pragma once

#include "source.h"

// `export(array, address)` fills an ArrowDeviceArray. One that is not in host memory, or has nulls
// or no numbers, is declined.
Outcome read_arrow(Source *source, PyObject *array, PyObject *export, const Item *item);
