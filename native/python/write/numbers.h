// Reads Python's numbers, and lists of them, without changing a value.
#pragma once

#include "../support/arena.h"

#include "../../core/view.h"

typedef union {
    bool truth;
    int64_t integer;
    uint64_t natural;
    double parts[2];
} Number;

static inline bool is_python_number(PyObject *x) {
    return PyLong_Check(x) || PyFloat_Check(x) || PyComplex_Check(x);
}

// Gives bool, int64, float64 or complex128, or uint64 for an integer that needs it. On failure it
// gives SW_DTYPE_COUNT.
sw_dtype read_number(PyObject *x, Number *number);

bool is_exact_as_float(sw_dtype dtype, const Number *number);

// Reads a list of numbers, or of such lists, into memory from the arena. `view` has storage for any
// rank, and comes out validated. It has the widest kind among the numbers, or bool if there are
// none.
int read_numbers(PyObject *list, Arena *arena, sw_view *view);
