// What a copy does to values, beside the cast between its two dtypes.
#pragma once

enum {
    // Meaning that the source's bytes lack.
    SW_NEGATE = 1,
    SW_CONJUGATE = 2,
    SW_BYTE_SWAP = 4,
    SW_SOURCE_CHANGES = SW_NEGATE | SW_CONJUGATE | SW_BYTE_SWAP,

    // These fail like an overflow: a fraction into an integer, a float other than 0 and 1 into a
    // boolean, a nonzero imaginary part into a real type, and a byte above 1 between booleans.
    SW_EXACT = 8,
    SW_SWAP_RESULT = 16, // the destination holds its bytes in the other order
};
