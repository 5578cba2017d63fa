// The element types that Strideway carries.
#pragma once

#include <stdbool.h>

#include "dlpack.h"

typedef enum {
    // Types with C arithmetic come first: they index the table of cast kernels.
    SW_BOOL,
    SW_INT8,
    SW_INT16,
    SW_INT32,
    SW_INT64,
    SW_UINT8,
    SW_UINT16,
    SW_UINT32,
    SW_UINT64,
    SW_FLOAT32,
    SW_FLOAT64,
    SW_FLOAT16,
    SW_BFLOAT16,
    SW_FLOAT8_E3M4,
    SW_FLOAT8_E4M3,
    SW_FLOAT8_E4M3B11FNUZ,
    SW_FLOAT8_E4M3FN,
    SW_FLOAT8_E4M3FNUZ,
    SW_FLOAT8_E5M2,
    SW_FLOAT8_E5M2FNUZ,
    SW_FLOAT8_E8M0FNU,
    SW_COMPLEX32,
    SW_COMPLEX64,
    SW_COMPLEX128,
    // Four-bit types are moved as bytes and never cast. Only the last is packed.
    SW_INT4,
    SW_UINT4,
    SW_FLOAT4_E2M1FN,
    SW_FLOAT4_E2M1FN_X2,
    // Pickles hold these numbers, so new types go last.
    SW_BCOMPLEX32,
    SW_DTYPE_COUNT
} sw_dtype;

enum { SW_ARITHMETIC_COUNT = SW_FLOAT64 + 1 };

typedef struct {
    const char *name;
    char kind; // as NumPy spells it: b, i, u, f or c
    uint8_t size;
    sw_dl_dtype dlpack;
    const char *format; // for the buffer protocol; NULL where it has none
} sw_dtype_info;

extern const sw_dtype_info sw_dtypes[SW_DTYPE_COUNT];

static inline int64_t sw_itemsize(sw_dtype dtype) {
    return sw_dtypes[dtype].size;
}

static inline bool sw_dtype_casts(sw_dtype dtype) {
    return sw_dtypes[dtype].dlpack.bits >= 8;
}

// Whether each element is narrower than the byte that holds it.
static inline bool sw_dtype_padded(sw_dtype dtype) {
    return sw_dtypes[dtype].dlpack.bits * sw_dtypes[dtype].dlpack.lanes < 8;
}

// The type of a complex number's parts; any other type is its own.
sw_dtype sw_dtype_part(sw_dtype dtype);

// These two return SW_DTYPE_COUNT when there is no such type.
sw_dtype sw_dtype_from_dlpack(uint8_t code, uint8_t bits);
sw_dtype sw_dtype_from_kind(char kind, int64_t size);
