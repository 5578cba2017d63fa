// One way for C to read a tensor: a protocol and its guards, as data. `_core.pyi` has the fields.
#pragma once

#include "cuda.h"

enum { MAX_GUARDS = 12 };

// The fields of a Guard, which guards.py describes.
typedef struct {
    PyObject *getter, *arguments, *expected;
    uint64_t dtypes; // a bit for each dtype that needs the guard; 0 if it comes before the read
    unsigned marks;  // if any, a tensor that fails gets them, and is read all the same
    unsigned needs;  // if any, only a tensor that has been given these marks is checked
} Guard;

typedef struct ReadSpec {
    PyObject_HEAD
    PyObject *arguments; // keeps everything below alive
    Protocol protocol;
    int early_guards, guard_count; // those that come before the read are first
    Guard guards[MAX_GUARDS];
    PyObject *via;
    unsigned marks;
    const sw_dl_api *api;                // EXCHANGE_API
    int is_legacy;                       // DLPACK
    PyObject *address, *shape, *strides; // ATTRIBUTES
    PyObject *export;                    // ARROW
    Item item;                           // ATTRIBUTES and ARROW
    OnGpu gpu;                           // ATTRIBUTES and CAPSULE
} ReadSpec;

extern PyTypeObject ReadSpecType;

// The caller clears `source`. Unless `owns`, it gives it an owner too.
Outcome read_by_spec(const ReadSpec *spec, PyObject *object, Source *source, bool owns,
                     const Request *request);
