// Tensors that no one set of strides describes: chunks, shards, a batch's rows, mapped weights.
//
// Such a tensor has no real address. Its owner holds a GatherList, which says where each part lies.
#pragma once

#include "../support/arena.h"
#include "source.h"

// One step along an axis of a part is `step` steps along an axis of the whole.
typedef struct {
    int64_t axis, step;
} AxisStep;

typedef struct {
    sw_view view;
    unsigned marks;
    Access access;
    Owner *owner;     // NULL if the memory is the list's own
    PyObject *stream; // as for a Source
    // Its first element is at `start` in the whole, and `row` further along the first axis. NULL
    // stands for zeros, and for axes that are the whole's last ones.
    int64_t row;
    const int64_t *start;
    const AxisStep *axes;
    bool is_padding; // one value, broadcast, which must fit the result exactly
} Part;

typedef struct {
    PyObject_HEAD
    Part *parts;
    Py_ssize_t count, capacity;
    Arena extents, values;
    bool has_rows;   // the whole's first axis counts the items of a batch
    sw_view padding; // the value, if `data` is set
    Part first_parts[2];
} GatherList;

extern PyTypeObject GatherListType;

GatherList *gather_new(void);

// Appends a part with the source's memory and layout, at the whole's origin.
Part *gather_add(GatherList *gather, const Source *source);

// The same, for a part whose view the caller fills in and validates. It has room for `ndim` axes.
Part *gather_add_empty(GatherList *gather, int ndim);

// Completes a source whose dtype and shape are set, as the whole.
int gather_finish(GatherList *gather, Source *source, unsigned marks);

// The list behind a tensor that is in pieces. One that Python describes is read first.
GatherList *gather_of(const Tensor *tensor);

// The elements of `whole` that the part stands for. `placed` has storage for the strides.
void place_part(sw_view *placed, const sw_view *whole, const Part *part);

// The bytes from the whole's first element to the part's.
int64_t offset_of_part(const sw_view *whole, const Part *part);

PyObject *tensor_from_part(GatherList *gather, const Part *part);

extern PyMethodDef gather_functions[];
