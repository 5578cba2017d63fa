// The planner's decision in the form that C carries out, and the cache that keeps it.
#pragma once

#include "../export/exporter.h"
#include "request.h"

typedef struct Route {
    PyObject_HEAD
    PyObject *arguments; // keeps everything below alive
    PyObject *decision;
    Step step;
    sw_dtype dtype;
    Access access;
    size_t alignment;
    Tie ties;
    Tracked tracks; // the set that shared memory is put in
    int warns, is_copy;
    int is_exact;     // a cast may not drop a fraction or an imaginary part
    int must_precede; // the caller may write to the source at once, on a stream that we do not know
    // (source, device, stream) -> the result's memory, and the result if that needs no exporter. If
    // it is NULL or gives None, the memory is ours. For STEP_SPLIT it is `split` of shards.py.
    PyObject *allocate;
    PyObject *allocates_if; // if set, `allocate` is called only when this does not give None
    int is_filled;          // by `allocate`
    Exporter exporter;
    PyObject *stream_recorder; // of the source's framework on CUDA (see gpu.py); may be NULL

    // The last axes must have these extents; if not, `otherwise` is the route.
    int tail_ndim;
    int64_t tail[SW_MAX_RANK];
    struct Route *otherwise;

    // Unless it is NULL, the route for booleans that turn out not to be all 0 or 1.
    struct Route *if_loose;
} Route;

extern PyTypeObject RouteType;

// `moves` says that the source is on another device than was asked for.
Route *route_for(const Source *source, const Reader *reader, const Request *request, bool moves);

// For one side of a write into memory of that dtype. A refusal is raised. Only its decision and
// `warns` mean anything.
Route *route_for_write(const Tensor *tensor, Purpose purpose, sw_dtype dtype);

PyObject *forget_routes(PyObject *module, PyObject *unused);
