#include "minifloat.h"

#include <stddef.h>
#include <string.h>

static const sw_minifloat formats[SW_DTYPE_COUNT] = {
    [SW_FLOAT16] = {2, 10, 15, SW_IEEE, 0x7BFF, 0x7E00},
    [SW_FLOAT8_E3M4] = {1, 4, 3, SW_IEEE, 0x6F, 0x78},
    [SW_FLOAT8_E4M3] = {1, 3, 7, SW_IEEE, 0x77, 0x7C},
    [SW_FLOAT8_E4M3B11FNUZ] = {1, 3, 11, SW_UNSIGNED_ZERO, 0x7F, 0x80},
    [SW_FLOAT8_E4M3FN] = {1, 3, 7, SW_FINITE, 0x7E, 0x7F},
    [SW_FLOAT8_E4M3FNUZ] = {1, 3, 8, SW_UNSIGNED_ZERO, 0x7F, 0x80},
    [SW_FLOAT8_E5M2] = {1, 2, 15, SW_IEEE, 0x7B, 0x7E},
    [SW_FLOAT8_E5M2FNUZ] = {1, 2, 16, SW_UNSIGNED_ZERO, 0x7F, 0x80},
    [SW_FLOAT8_E8M0FNU] = {1, 0, 127, SW_POWER_OF_TWO, 0xFE, 0xFF},
};

const sw_minifloat *sw_minifloat_format(sw_dtype dtype) {
    return formats[dtype].size ? &formats[dtype] : NULL;
}

bool sw_from_minifloat(char *restrict to, const char *restrict from, int64_t count,
                       const void *parameter) {
    const sw_minifloat format = *(const sw_minifloat *)parameter;
    for (int64_t i = 0; i < count; i++) {
        uint16_t code = (uint8_t)from[i];
        if (format.size == 2) memcpy(&code, from + 2 * i, 2);
        const uint32_t bits = sw_minifloat_decode(code, &format);
        memcpy(to + 4 * i, &bits, 4);
    }
    return true;
}

bool sw_to_minifloat(char *restrict to, const char *restrict from, int64_t count,
                     const void *parameter) {
    const sw_minifloat format = *(const sw_minifloat *)parameter;
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, from + 4 * i, 4);
        const int32_t code = sw_minifloat_encode(bits, &format);
        if (code == SW_NO_CODE) return false;
        if (format.size == 2)
            memcpy(to + 2 * i, &(uint16_t){(uint16_t)code}, 2);
        else
            to[i] = (char)code;
    }
    return true;
}
