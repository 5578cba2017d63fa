// A compiler that replaces the frame evaluator (PEP 523) would try to compile the policy code that
// a conversion calls. Such a call is made again, inside the compiler's own way of opting out.
#pragma once

#include "compat.h"

bool is_traced(void);

PyObject *call_untraced(PyObject *module, const char *name, PyObject *const *arguments,
                        Py_ssize_t count, PyObject *keywords);
