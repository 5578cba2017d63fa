// Finds the writes that the engine cannot make side by side, because they may share bytes.
#pragma once

#include "writes.h"

// Told of one overlap: write `first`'s destination meets write `second`'s destination, or with
// `is_source` one of its sources. Anything but 0 ends the search, and is its result.
typedef int (*OverlapFound)(void *context, Py_ssize_t first, Py_ssize_t second, bool is_source);

// Returns 0 once all have been told, and -1 with an exception set if memory runs out. Views that
// interleave, such as the columns of one matrix, do not overlap.
int find_overlaps(const Write *writes, Py_ssize_t count, OverlapFound found, void *context);
