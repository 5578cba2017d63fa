// One float16 or 8-bit float, to and from the bits of a float32. The CUDA kernels use this too.
#pragma once

#include <stdint.h>

enum {
    SW_IEEE,          // infinities and NaNs have the largest exponent
    SW_FINITE,        // no infinity; all ones is NaN
    SW_UNSIGNED_ZERO, // no infinity; negative zero is NaN
    SW_POWER_OF_TWO,  // an exponent alone: no sign, zero or infinity; all ones is NaN
};

typedef struct {
    uint8_t size, mantissa_bits, bias, style;
    uint16_t largest, nan; // codes, less the sign
} sw_minifloat;

enum {
    SW_INFINITE = 0x7F800000,
    SW_QUIET_NAN = 0x7FC00000,
    SW_IMPLICIT_ONE = 0x800000,
    SW_NO_CODE = -1
};

static inline uint32_t sw_minifloat_decode(uint32_t code, const sw_minifloat *format) {
    if (format->style == SW_POWER_OF_TWO)
        return code == format->nan ? SW_QUIET_NAN : code ? code << 23 : SW_IMPLICIT_ONE / 2;
    if (format->style == SW_UNSIGNED_ZERO && code == format->nan) return SW_QUIET_NAN;

    const int sign_bit = format->size * 8 - 1;
    const uint32_t sign = code >> sign_bit << 31, magnitude = code & ((1u << sign_bit) - 1);
    if (magnitude == 0) return sign;
    if (magnitude > format->largest)
        return sign |
               (format->style == SW_IEEE && magnitude == format->largest + 1u ? SW_INFINITE
                                                                              : SW_QUIET_NAN);

    const uint32_t bits = magnitude << (23 - format->mantissa_bits);
    const int normalise = bits < SW_IMPLICIT_ONE ? __builtin_clz(bits) - 8 : 0;
    return sign | ((bits << normalise) + ((uint32_t)(127 - format->bias - normalise) << 23));
}

static inline int32_t sw_minifloat_encode(uint32_t bits, const sw_minifloat *format) {
    const uint32_t magnitude = bits & 0x7FFFFFFF, sign = bits >> 31 << (format->size * 8 - 1);
    if (magnitude > SW_INFINITE) return (int32_t)(sign | format->nan);
    if (magnitude == SW_INFINITE)
        return format->style == SW_IEEE ? (int32_t)(sign | (format->largest + 1)) : SW_NO_CODE;

    uint32_t code;
    if (format->style == SW_POWER_OF_TWO) {
        if (sign || magnitude == 0) return SW_NO_CODE;
        code = magnitude == SW_IMPLICIT_ONE / 2 ? 0 : (magnitude + SW_IMPLICIT_ONE / 2) >> 23;
    } else {
        const int exponent = (int)(magnitude >> 23) - 127 + format->bias;
        const int shift = 23 - format->mantissa_bits + (exponent < 1 ? 1 - exponent : 0);
        const uint32_t scaled =
            (uint32_t)(exponent < 1 ? 1 : exponent) << 23 | (bits & (SW_IMPLICIT_ONE - 1));
        code = shift > 24 ? 0 : (scaled + (1u << (shift - 1)) - 1 + (scaled >> shift & 1)) >> shift;
    }
    if (code > format->largest) return SW_NO_CODE;
    return (int32_t)(code == 0 && format->style == SW_UNSIGNED_ZERO ? 0 : sign | code);
}
