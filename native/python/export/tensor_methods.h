// What users can do with a Tensor: its attributes, and the protocols by which it exports.
#pragma once

#include "../support/compat.h"

// Completes TensorType, and adds it to the module.
int add_tensor_type(PyObject *module);
