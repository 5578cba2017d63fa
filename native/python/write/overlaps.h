// Finds the writes that the engines cannot make side by side, because they may share bytes.
#pragma once

#include "job.h"

// None if there are none, and else the three lists of overlaps.py. Views that interleave, such as
// the columns of one matrix, do not overlap. It takes time in proportion to n log n.
PyObject *find_overlaps(const Job *job);
