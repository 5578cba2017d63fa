// Functions of one argument that make a framework's tensor without running any Python of ours.
// `_core.pyi` describes them.
#pragma once

#include "compat.h"

extern PyTypeObject CallType, PrototypeType;
