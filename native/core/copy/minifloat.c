#include "minifloat.h"

#include <stddef.h>
#include <string.h>

typedef enum {
    IEEE,          // infinities and NaNs have the largest exponent
    FINITE,        // no infinity; all ones is NaN
    UNSIGNED_ZERO, // no infinity; negative zero is NaN
    POWER_OF_TWO,  // an exponent alone: no sign, zero or infinity; all ones is NaN
} style;

typedef struct {
    int size, mantissa_bits, bias;
    style style;
    uint32_t largest, nan; // codes, less the sign
} minifloat;

static const minifloat formats[SW_DTYPE_COUNT] = {
    [SW_FLOAT16] = {2, 10, 15, IEEE, 0x7BFF, 0x7E00},
    [SW_FLOAT8_E3M4] = {1, 4, 3, IEEE, 0x6F, 0x78},
    [SW_FLOAT8_E4M3] = {1, 3, 7, IEEE, 0x77, 0x7C},
    [SW_FLOAT8_E4M3B11FNUZ] = {1, 3, 11, UNSIGNED_ZERO, 0x7F, 0x80},
    [SW_FLOAT8_E4M3FN] = {1, 3, 7, FINITE, 0x7E, 0x7F},
    [SW_FLOAT8_E4M3FNUZ] = {1, 3, 8, UNSIGNED_ZERO, 0x7F, 0x80},
    [SW_FLOAT8_E5M2] = {1, 2, 15, IEEE, 0x7B, 0x7E},
    [SW_FLOAT8_E5M2FNUZ] = {1, 2, 16, UNSIGNED_ZERO, 0x7F, 0x80},
    [SW_FLOAT8_E8M0FNU] = {1, 0, 127, POWER_OF_TWO, 0xFE, 0xFF},
};

enum { INFINITE = 0x7F800000, QUIET_NAN = 0x7FC00000, IMPLICIT_ONE = 0x800000, NO_CODE = -1 };

const void *sw_minifloat_format(sw_dtype dtype) {
    return formats[dtype].size ? &formats[dtype] : NULL;
}

static uint32_t decode(uint32_t code, const minifloat *format) {
    if (format->style == POWER_OF_TWO)
        return code == format->nan ? QUIET_NAN : code ? code << 23 : IMPLICIT_ONE / 2;
    if (format->style == UNSIGNED_ZERO && code == format->nan) return QUIET_NAN;

    const int sign_bit = format->size * 8 - 1;
    const uint32_t sign = code >> sign_bit << 31, magnitude = code & ((1u << sign_bit) - 1);
    if (magnitude == 0) return sign;
    if (magnitude > format->largest)
        return sign |
               (format->style == IEEE && magnitude == format->largest + 1 ? INFINITE : QUIET_NAN);

    const uint32_t bits = magnitude << (23 - format->mantissa_bits);
    const int normalise = bits < IMPLICIT_ONE ? __builtin_clz(bits) - 8 : 0;
    return sign | ((bits << normalise) + ((uint32_t)(127 - format->bias - normalise) << 23));
}

static int32_t encode(uint32_t bits, const minifloat *format) {
    const uint32_t magnitude = bits & 0x7FFFFFFF, sign = bits >> 31 << (format->size * 8 - 1);
    if (magnitude > INFINITE) return (int32_t)(sign | format->nan);
    if (magnitude == INFINITE)
        return format->style == IEEE ? (int32_t)(sign | (format->largest + 1)) : NO_CODE;

    uint32_t code;
    if (format->style == POWER_OF_TWO) {
        if (sign || magnitude == 0) return NO_CODE;
        code = magnitude == IMPLICIT_ONE / 2 ? 0 : (magnitude + IMPLICIT_ONE / 2) >> 23;
    } else {
        const int exponent = (int)(magnitude >> 23) - 127 + format->bias;
        const int shift = 23 - format->mantissa_bits + (exponent < 1 ? 1 - exponent : 0);
        const uint32_t scaled =
            (uint32_t)(exponent < 1 ? 1 : exponent) << 23 | (bits & (IMPLICIT_ONE - 1));
        code = shift > 24 ? 0 : (scaled + (1u << (shift - 1)) - 1 + (scaled >> shift & 1)) >> shift;
    }
    if (code > format->largest) return NO_CODE;
    return (int32_t)(code == 0 && format->style == UNSIGNED_ZERO ? 0 : sign | code);
}

bool sw_from_minifloat(char *restrict to, const char *restrict from, int64_t count,
                       const void *parameter) {
    const minifloat format = *(const minifloat *)parameter;
    for (int64_t i = 0; i < count; i++) {
        uint16_t code = (uint8_t)from[i];
        if (format.size == 2) memcpy(&code, from + 2 * i, 2);
        const uint32_t bits = decode(code, &format);
        memcpy(to + 4 * i, &bits, 4);
    }
    return true;
}

bool sw_to_minifloat(char *restrict to, const char *restrict from, int64_t count,
                     const void *parameter) {
    const minifloat format = *(const minifloat *)parameter;
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, from + 4 * i, 4);
        const int32_t code = encode(bits, &format);
        if (code == NO_CODE) return false;
        if (format.size == 2)
            memcpy(to + 2 * i, &(uint16_t){(uint16_t)code}, 2);
        else
            to[i] = (char)code;
    }
    return true;
}
