// A tensor that has been read: where its elements are, what they mean, and what keeps them alive.
#pragma once

#include "../tensor/tensor.h"

typedef struct {
    sw_view view;
    Access access;
    unsigned marks;
    PyObject *element; // a framework's dtype for the trailing axes; may be NULL
    PyObject *stream;  // on CUDA, the one on which it is ready (see streams.h); else NULL
    Owner *owner;
    bool returning; // the memory has been through Strideway, and `owner` is the one from then

    // A caller's bare capsule is claimed while it is read, and handed back unless it is used.
    PyObject *capsule;
    Owner *claim;

    int64_t extents[2 * SW_MAX_RANK];
} Source;

// The fields of an Item, which guards.py describes.
typedef struct {
    sw_dtype dtype;
    int ndim;
    int64_t shape[SW_MAX_RANK], strides[SW_MAX_RANK];
    PyObject *element;
} Item;

// The two below 0 have an exception set. Python may try where C has declined or failed.
typedef enum { READ_REFUSED = -2, READ_FAILED, READ_DONE, READ_DECLINED } Outcome;

void source_init(Source *source);

// Lets go of everything. A bare capsule stays consumed only if `used`.
void source_clear(Source *source, bool used);

// Adds an item's axes to those of the view, and validates it.
int source_append_item(Source *source, const Item *item);

// Gives a validated source an owner that holds `base`.
int source_keep(Source *source, PyObject *base);

// Swaps the source's owner for an earlier one that covers the same memory, so that round trips do
// not build a chain. `candidate` may be any object.
bool source_rejoin(Source *source, PyObject *candidate);

PyObject *tensor_from_source(const Source *source);
int read_tensor(Source *source, PyObject *tensor);
