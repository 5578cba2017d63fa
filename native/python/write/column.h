// What the items of a batch have at one path, gathered as the rows of one tensor.
#pragma once

#include "../read/gather.h"

// A zeroed one, with a list, is empty.
typedef struct {
    GatherList *gather;
    Py_ssize_t rows, expected_rows; // the second is 0 if it is not known
    PyObject *padding;              // the value, if the rows may differ in shape
    int ndim;                       // of a row; it counts once `shape` is set
    int64_t *shape;                 // the longest extents so far
    int64_t *row_shapes;            // of a padded column
    Py_ssize_t row_capacity;
    // Each is a dtype plus 1, or 0 for none yet.
    unsigned char first, widest, of_numbers, of_empty;
    // A row whose dtype is not the first's, and one with an integer that no float holds; plus 1.
    Py_ssize_t odd_row, inexact_row;
    sw_dtype odd_dtype;
    Owner *holders; // of a list of those that column_add_dense was given
    PyObject *element;
    unsigned marks;
} Column;

void column_clear(Column *column);

// Whether `column_add` copies the values at once, so that the source is free to change.
bool is_buffered(const Source *source, int64_t most_bytes);

// Each adds a row.
int column_add(Column *column, const Source *source, int64_t most_buffered);
int column_add_number(Column *column, PyObject *number);
int column_add_list(Column *column, PyObject *list);
int column_add_scalar(Column *column, PyObject *scalar, sw_dtype dtype); // NumPy's

// For row-major host memory, whose view needs no strides. Without a holder, it is copied at once.
int column_add_dense(Column *column, const sw_view *row, PyObject *holder);

// Gives the rows a rank, if all of them were empty lists.
int column_settle_rank(Column *column, int ndim);

// The dtype that the batch has unless another is asked for.
sw_dtype column_dtype(const Column *column);

// The whole, as a Tensor in pieces. `shape` is that of its rows; if it is not NULL, they are padded
// to it, before their values if `left`.
PyObject *column_finish(Column *column, const int64_t *shape, bool left);
