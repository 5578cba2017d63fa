// Reads a Composite of blocks.py: a tensor that is made of strided blocks of other tensors.
#pragma once

#include "../plan/request.h"
#include "source.h"

// Reads one of those tensors, as `reader_read` does.
typedef int (*ReadTensor)(PyObject *object, Source *source, const Request *request);

int composites_start(void);

// A composite that strides can describe comes out as an ordinary view. One whose own sources are in
// pieces, or differ in dtype, is declined.
Outcome read_composite(Source *source, PyObject *composite, ReadTensor read,
                       const Request *request);
