// `convert` and `explain`, for anything: a walk that plans each tensor under one request.
#pragma once

#include "../tree/walk.h"

extern PyTypeObject BatchType;

PyObject *convert_any(PyObject *x, const Request *request);
PyObject *explain_any(PyObject *x, const Request *request);
