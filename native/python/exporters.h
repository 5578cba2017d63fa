// Which library a DLPack tensor came from, going by the address of its deleter.
#pragma once

#include "compat.h"

// Whether that library's arrays are immutable. Returns -1 with an exception set.
int exporter_is_immutable(uintptr_t deleter);
