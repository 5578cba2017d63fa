// Reads the two sides of a write, and asks the planner about them.
#pragma once

#include "route.h"

// What reader_read needs. It borrows `stream`, which may be NULL.
Request request_for_reading(PyObject *stream);

// The Tensor over an object's memory, with its marks.
Tensor *read_side(Reader *reader, PyObject *object, PyObject *stream);

// The planner's decision on writing `source` into a tensor of `target`, or its refusal, raised.
// `dtype` is that tensor's, or SW_DTYPE_COUNT if the planner is to choose. A destination is
// planned in the same way, for PURPOSE_DESTINATION. `target` is NULL for existing memory.
PyObject *plan_side(const Tensor *source, Purpose purpose, Target *target, sw_dtype dtype);

// Reads what the functions above need from the hooks. Call it before them.
int write_plans_start(void);
