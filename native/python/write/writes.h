// Writes into memory that already exists, which is what copy_into and stack are made of.
#pragma once

#include "../tensor/tensor.h"

// The first fields of a Write, which _fill/write.py describes. All are borrowed.
typedef struct {
    const Tensor *destination;
    Tensor *const *sources; // one, or one for each index of the destination's first axis
    Py_ssize_t count;
    bool by_rows;
    PyObject *decision;
} Write;

// Reads a list of Write records, which must outlive the result. Free it with PyMem_Free.
Write *writes_from_list(PyObject *records);

// Whether the host's engine can make the write as it is.
bool write_is_direct(const Write *write);

bool same_shape(const sw_view *a, const sw_view *b);

// The first row of a destination. The others are the same view at an offset.
typedef struct {
    sw_view view;
    int64_t extents[2 * SW_MAX_RANK];
} Row;

const sw_view *first_row(Row *row, const sw_view *whole);

// Where an overflow was met.
typedef struct {
    Py_ssize_t write, row;
} WritePlace;

// Runs direct writes as one job. On failure returns -1 with an exception set, and fills in
// `failed`, whose `write` is -1 unless a value overflowed.
int writes_run(const Write *writes, Py_ssize_t count, sw_copy_mode mode, WritePlace *failed);
