// Turns the items of a batch into one tree of columns. _core.pyi describes `read_columns`.
#pragma once

#include "../support/compat.h"

extern PyMethodDef stack_functions[];
