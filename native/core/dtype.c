#include "dtype.h"

#include <stddef.h>

const sw_dtype_info sw_dtypes[SW_DTYPE_COUNT] = {
    [SW_BOOL] = {"bool", 'b', 1, {6, 8, 1}, "?"},
    [SW_INT8] = {"int8", 'i', 1, {0, 8, 1}, "b"},
    [SW_INT16] = {"int16", 'i', 2, {0, 16, 1}, "h"},
    [SW_INT32] = {"int32", 'i', 4, {0, 32, 1}, "i"},
    [SW_INT64] = {"int64", 'i', 8, {0, 64, 1}, sizeof(long) == 8 ? "l" : "q"},
    [SW_UINT8] = {"uint8", 'u', 1, {1, 8, 1}, "B"},
    [SW_UINT16] = {"uint16", 'u', 2, {1, 16, 1}, "H"},
    [SW_UINT32] = {"uint32", 'u', 4, {1, 32, 1}, "I"},
    [SW_UINT64] = {"uint64", 'u', 8, {1, 64, 1}, sizeof(long) == 8 ? "L" : "Q"},
    [SW_FLOAT32] = {"float32", 'f', 4, {2, 32, 1}, "f"},
    [SW_FLOAT64] = {"float64", 'f', 8, {2, 64, 1}, "d"},
    [SW_FLOAT16] = {"float16", 'f', 2, {2, 16, 1}, "e"},
    [SW_BFLOAT16] = {"bfloat16", 'f', 2, {4, 16, 1}, NULL},
    [SW_FLOAT8_E3M4] = {"float8_e3m4", 'f', 1, {7, 8, 1}, NULL},
    [SW_FLOAT8_E4M3] = {"float8_e4m3", 'f', 1, {8, 8, 1}, NULL},
    [SW_FLOAT8_E4M3B11FNUZ] = {"float8_e4m3b11fnuz", 'f', 1, {9, 8, 1}, NULL},
    [SW_FLOAT8_E4M3FN] = {"float8_e4m3fn", 'f', 1, {10, 8, 1}, NULL},
    [SW_FLOAT8_E4M3FNUZ] = {"float8_e4m3fnuz", 'f', 1, {11, 8, 1}, NULL},
    [SW_FLOAT8_E5M2] = {"float8_e5m2", 'f', 1, {12, 8, 1}, NULL},
    [SW_FLOAT8_E5M2FNUZ] = {"float8_e5m2fnuz", 'f', 1, {13, 8, 1}, NULL},
    [SW_FLOAT8_E8M0FNU] = {"float8_e8m0fnu", 'f', 1, {14, 8, 1}, NULL},
    [SW_COMPLEX32] = {"complex32", 'c', 4, {5, 32, 1}, NULL},
    [SW_COMPLEX64] = {"complex64", 'c', 8, {5, 64, 1}, "Zf"},
    [SW_COMPLEX128] = {"complex128", 'c', 16, {5, 128, 1}, "Zd"},
    [SW_INT4] = {"int4", 'i', 1, {0, 4, 1}, NULL},
    [SW_UINT4] = {"uint4", 'u', 1, {1, 4, 1}, NULL},
    [SW_FLOAT4_E2M1FN] = {"float4_e2m1fn", 'f', 1, {17, 4, 1}, NULL},
    [SW_FLOAT4_E2M1FN_X2] = {"float4_e2m1fn_x2", 'f', 1, {17, 4, 2}, NULL},
    [SW_BCOMPLEX32] = {"bcomplex32", 'c', 4, {18, 32, 1}, NULL},
};

sw_dtype sw_dtype_part(sw_dtype dtype) {
    switch (dtype) {
    case SW_COMPLEX32: return SW_FLOAT16;
    case SW_BCOMPLEX32: return SW_BFLOAT16;
    case SW_COMPLEX64: return SW_FLOAT32;
    case SW_COMPLEX128: return SW_FLOAT64;
    default: return dtype;
    }
}

sw_dtype sw_dtype_from_dlpack(uint8_t code, uint8_t bits) {
    sw_dtype dtype = 0;
    for (; dtype < SW_DTYPE_COUNT; dtype++) {
        if (sw_dtypes[dtype].dlpack.code == code && sw_dtypes[dtype].dlpack.bits == bits) break;
    }
    return dtype;
}

sw_dtype sw_dtype_from_kind(char kind, int64_t size) {
    sw_dtype dtype = 0;
    for (; dtype < SW_DTYPE_COUNT; dtype++) {
        const sw_dtype_info *info = &sw_dtypes[dtype];
        if (info->kind == kind && info->size == size && info->format) break;
    }
    return dtype;
}
