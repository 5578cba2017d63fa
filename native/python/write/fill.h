// A job for Python, of writes into memory that exists. _core.pyi describes it.
#pragma once

#include "../support/compat.h"

extern PyTypeObject FillType;
extern PyMethodDef fill_functions[];
