// Which library a DLPack tensor came from, going by the address of its deleter.
#pragma once

#include "../support/compat.h"

// Whether that library's arrays are immutable. Returns -1 with an exception set.
int producer_is_immutable(uintptr_t deleter);
