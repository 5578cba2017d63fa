// The resources behind transport/: descriptors and mappings. Each is owned by an object from the
// moment that it exists, and freed without Python code, so a signal handler cannot make one leak.
#pragma once

#include "../support/compat.h"

int add_shared_memory(PyObject *module);
