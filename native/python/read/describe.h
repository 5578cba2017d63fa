// The ways in which Python code makes a Tensor: from a protocol, from numbers, or of new memory.
#pragma once

#include "../support/compat.h"

int add_describe_functions(PyObject *module);
