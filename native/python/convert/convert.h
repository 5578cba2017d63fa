// One tensor's way through: read, plan, copy if the plan says so, hand over.
#pragma once

#include "../plan/route.h"

typedef struct {
    Source source;
    Route *route;
    PyObject *device;     // where the target is to put the result; NULL for its default
    PyObject *stream;     // borrowed from the request
    const Target *target; // likewise
    bool is_native;       // the source is the target's own tensor
    bool restores;        // the result needs the target's `restore`
} Conversion;

typedef enum { PLAN_FAILED = -1, PLAN_ALREADY_THERE, PLAN_READY } PlanStatus;

// Reads and plans. Only after PLAN_READY does `conversion` hold anything, and need ending.
PlanStatus conversion_plan(Conversion *conversion, PyObject *x, Reader *reader,
                           const Request *request);
PyObject *conversion_run(Conversion *conversion, PyObject *x);
void conversion_end(Conversion *conversion, bool used);

PyObject *convert_tensor(PyObject *x, Reader *reader, const Request *request);
