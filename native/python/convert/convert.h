// One tensor's way through: read, plan, and hand over its memory or a copy's.
#pragma once

#include "../plan/route.h"

// All that making the result needs, besides the memory.
typedef struct {
    Route *route;
    Target *target;
    PyObject *device; // where the target is to put the result; NULL for its default
    PyObject *stream; // may be NULL
    PyObject *like;   // the source, if it is the target's own tensor
    bool annotates;   // the result needs the target's `annotate`
} Output;

typedef struct {
    Source source;
    Output output; // it holds only the route and the device, and borrows the rest
} Conversion;

typedef enum { PLAN_FAILED = -1, PLAN_ALREADY_THERE, PLAN_READY } PlanStatus;

// Reads and plans. Only after PLAN_READY does `conversion` hold anything, and need ending.
PlanStatus conversion_plan(Conversion *conversion, PyObject *x, Reader *reader,
                           const Request *request);
void conversion_end(Conversion *conversion, bool used);

// Makes the checks that need the values or the GPU. They may change the route, or raise its
// refusal.
int conversion_check(Conversion *conversion);

static inline bool needs_job(const Conversion *conversion) {
    const Step step = conversion->output.route->step;
    return step == STEP_COPY || step == STEP_SPLIT;
}

// The result of a conversion that needs no job.
PyObject *conversion_share(Conversion *conversion, PyObject *x);

// The result over a copy that has been made.
PyObject *output_from_copy(const Output *output, const Tensor *copy);

// Completes any result. It consumes `result`, which may be NULL.
PyObject *output_annotate(const Output *output, PyObject *result);

// What `report_copy` needs, or None if nobody is to be told of this conversion.
PyObject *copy_to_report(const Conversion *conversion);
int report_copy(PyObject *planned);
