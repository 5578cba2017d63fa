// The driver's work, offered to Python. _core.pyi says what each function does.
#pragma once

#include "../support/compat.h"

extern PyMethodDef cuda_functions[];
