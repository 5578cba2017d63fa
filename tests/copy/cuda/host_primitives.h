// What kernels/primitives.h defines for a GPU, defined for the host.
#pragma once

#include <stdbool.h>
#include <string.h>

#include "core/cuda/kernels/table.h"

#define INLINE static inline
#define UNROLLED
#define ROLLED

INLINE int leading_zeros(uint32_t bits) {
    return bits ? __builtin_clz(bits) : 32;
}

INLINE int leading_zeros_64(uint64_t bits) {
    return bits ? __builtin_clzll(bits) : 64;
}

INLINE uint32_t multiply_high(uint32_t a, uint32_t b) {
    return (uint32_t)((uint64_t)a * b >> 32);
}

INLINE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t choices) {
    const uint64_t bytes = (uint64_t)high << 32 | low;
    uint32_t result = 0;
    for (int i = 0; i < 4; i++)
        result |= (uint32_t)(uint8_t)(bytes >> 8 * (choices >> 4 * i & 7)) << 8 * i;
    return result;
}

#define DEFINE_BIT_CAST(name, From, To)                                                            \
    INLINE To name(From from) {                                                                    \
        To to;                                                                                     \
        memcpy(&to, &from, sizeof to);                                                             \
        return to;                                                                                 \
    }
DEFINE_BIT_CAST(single_of, uint32_t, float)
DEFINE_BIT_CAST(bits_of_single, float, uint32_t)
DEFINE_BIT_CAST(double_of, uint64_t, double)
DEFINE_BIT_CAST(bits_of_double, double, uint64_t)

static const sw_minifloat half_format = {2, 10, 15, SW_IEEE, 0x7BFF, 0x7E00};

INLINE uint32_t widen_half(uint16_t half) {
    return sw_minifloat_decode(half, &half_format);
}

INLINE uint16_t round_to_half(uint32_t single) {
    const int32_t code = sw_minifloat_encode(single, &half_format);
    return (uint16_t)(code == SW_NO_CODE ? single >> 31 << 15 | 0x7C00 : (uint32_t)code);
}
