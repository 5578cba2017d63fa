// Tensor as a DLPack producer: __dlpack__ and the C exchange API.
#pragma once

#include "../tensor/tensor.h"

PyObject *tensor_dlpack(Tensor *self, PyObject *arguments, PyObject *keywords);
PyObject *tensor_exchange_api(void);
