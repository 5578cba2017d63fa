// Functions of one argument that make a framework's tensor without running any Python of ours.
// `_core.pyi` describes them.
#pragma once

#include "../support/compat.h"

extern PyTypeObject CallType, PrototypeType;
