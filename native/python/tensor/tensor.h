// strideway.Tensor: a validated view and its owner.
#pragma once

#include "../support/enums.h"
#include "owner.h"

typedef struct {
    PyObject_VAR_HEAD
    sw_view view;
    Access access;
    Owner *owner;
    PyObject *stream; // on CUDA, the one on which it is ready; else NULL
    PyObject *weak_references;
    // Only a reader's Tensor, which no user sees, has these two.
    unsigned marks;
    PyObject *element;
    int64_t extents[];
} Tensor;

extern PyTypeObject TensorType;

PyObject *tensor_new(const sw_view *view, Owner *owner, Access access, PyObject *stream);

// Copies a view into `to`, whose shape and strides have their storage.
void copy_view(sw_view *to, const sw_view *from);

bool same_shape(const sw_view *a, const sw_view *b);

// Whether they are the same elements of the same memory.
bool same_view(const sw_view *a, const sw_view *b);
