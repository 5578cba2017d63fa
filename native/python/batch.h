// One request applied to many leaves, of which those that are the same tensor give one result.
#pragma once

#include "request.h"

extern PyTypeObject BatchType;

// Calls the hook `name(x, batch)`, and then lets go of every source and result.
PyObject *with_batch(const char *name, PyObject *x, const Request *request);
