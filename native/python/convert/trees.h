// `convert` and `explain`, for anything: each leaf is planned under one request as it is flattened.
#pragma once

#include "../plan/request.h"

PyObject *convert_any(PyObject *x, const Request *request);
PyObject *explain_any(PyObject *x, const Request *request);
