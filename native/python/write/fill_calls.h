// The entry points that copy_into and stack use. _core.pyi says what each does.
#pragma once

#include "../support/compat.h"

extern PyMethodDef fill_functions[];
