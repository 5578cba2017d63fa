// The usual case of copy_into, with no Python code for any leaf.
#pragma once

#include "../support/compat.h"

// Fills a framework's tensor from another, or does so for each leaf of two trees of plain dicts,
// lists and tuples that match. Returns the list of the destination's tensors.
//
// Returns None, with nothing written, for all else: another kind of tree or tensor, a refusal, an
// overlap, or a copy to report. The general code then deals with it, and words any error.
PyObject *copy_directly(PyObject *destination, PyObject *source);
