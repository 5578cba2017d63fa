// float16 and the 8-bit floats, to and from float32, in integer arithmetic.
#pragma once

#include "../dtype.h"
#include "minifloat_codes.h"

// The parameter of the two kernels below. NULL for other types.
const sw_minifloat *sw_minifloat_format(sw_dtype dtype);

bool sw_from_minifloat(char *restrict to, const char *restrict from, int64_t count,
                       const void *format);

// Rounds to nearest, ties to even. False if a finite value would become infinite, or any but a
// NaN would become NaN.
bool sw_to_minifloat(char *restrict to, const char *restrict from, int64_t count,
                     const void *format);
