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
    int ties, tracks_read_only, warns, is_copy;
    PyObject *copier; // (Tensor, device, stream) -> Tensor; NULL if the host's engine can do it.
                      // If the exporter has no protocol, what it returns is the result.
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

// For one side of a write by copy_into or stack. Only its step and its decision mean anything.
Route *route_for_write(const Tensor *tensor, const Request *request, Purpose purpose);

PyObject *forget_routes(PyObject *module, PyObject *unused);
