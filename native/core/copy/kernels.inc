// Defines the kernel set KERNEL_SET, called KERNEL_NAME, over the including file's primitives.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels.h"
#include "minifloat.h"

#define INLINE static inline __attribute__((always_inline))

#include "kernels_move.inc"
#include "kernels_uncached.inc"
#include "kernels_values.inc"

const sw_kernels KERNEL_SET = {
    .name = KERNEL_NAME,
    .rows = move_rows,
    .gather = move_gather,
    .shuffle = move_shuffle,
    .transpose = move_transpose,
    .strip = move_strip,
#ifdef STREAMS
    .stream = stream,
    .end_streaming = end_streaming,
#endif
    .strided = gather_run,

    .cast = {EACH_PAIR(LIST_CAST)},
    .from_float16 = from_float16,
    .to_float16 = to_float16,
    .from_bfloat16 = from_bfloat16,
    .to_bfloat16 = to_bfloat16,
    .to_float32 = to_float32,
    .require_boolean = require_boolean,
    .require_whole = {require_whole_32, require_whole_64},
    .require_bit = {require_bit_32, require_bit_64},
    .round_to_odd = round_to_odd,
    .shorten_int64 = shorten_int64,
    .shorten_uint64 = shorten_uint64,
    .swap = {NULL, swap_16, swap_32, swap_64},
    .negate_integer = {negate_integer_8, negate_integer_16, negate_integer_32, negate_integer_64},
    .negate_float = {NULL, negate_float_16, negate_float_32, negate_float_64},
    .conjugate = {NULL, conjugate_16, conjugate_32, conjugate_64},
    .add_imaginary = {NULL, add_imaginary_16, add_imaginary_32, add_imaginary_64},
    .drop_imaginary = {NULL, drop_imaginary_16, drop_imaginary_32, drop_imaginary_64},
    .scan = {scan_8, scan_16, scan_32, scan_64},
};
