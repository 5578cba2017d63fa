#include "cast.h"

#include <string.h>

#include "minifloat.h"

enum { BATCH = 256, LARGEST_ITEM = 16 };

static void add_step(sw_cast *cast, sw_map_values kernel, const void *parameter, int values) {
    if (kernel) cast->step[cast->steps++] = (sw_cast_step){kernel, parameter, values};
}

static int size_class(sw_dtype dtype) {
    return __builtin_ctz(sw_dtypes[dtype].size);
}

// Small floats go by way of float32. What does not fit that exactly is rounded to odd on the way,
// so that the result is the nearest value, as if there had been one rounding.
static void add_real_cast(sw_cast *cast, const sw_kernels *kernels, sw_dtype from, sw_dtype to,
                          int values, bool exact) {
    if (from > SW_FLOAT64) {
        const sw_map_values widen = from == SW_FLOAT16    ? kernels->from_float16
                                    : from == SW_BFLOAT16 ? kernels->from_bfloat16
                                                          : sw_from_minifloat;
        add_step(cast, widen, sw_minifloat_format(from), values);
        from = SW_FLOAT32;
    }
    if (exact && from >= SW_FLOAT32 && to < SW_FLOAT32)
        add_step(cast,
                 (to == SW_BOOL ? kernels->require_bit : kernels->require_whole)[from - SW_FLOAT32],
                 NULL, values);
    const sw_dtype next = to > SW_FLOAT64 ? SW_FLOAT32 : to;
    if (next != to && from != SW_FLOAT32 && sw_itemsize(from) >= 4) {
        if (from == SW_INT64) add_step(cast, kernels->shorten_int64, NULL, values);
        if (from == SW_UINT64) add_step(cast, kernels->shorten_uint64, NULL, values);
        if (from != SW_FLOAT64) add_step(cast, kernels->cast[from][SW_FLOAT64], NULL, values);
        add_step(cast, kernels->round_to_odd, NULL, values);
    } else if (from == SW_FLOAT64 && next == SW_FLOAT32) {
        add_step(cast, kernels->to_float32, NULL, values);
    } else if (from != next) {
        add_step(cast, kernels->cast[from][next], NULL, values);
    }
    if (to > SW_FLOAT64) {
        const sw_map_values narrow = to == SW_FLOAT16    ? kernels->to_float16
                                     : to == SW_BFLOAT16 ? kernels->to_bfloat16
                                                         : sw_to_minifloat;
        add_step(cast, narrow, sw_minifloat_format(to), values);
    }
}

void sw_cast_prepare(sw_cast *cast, const sw_kernels *kernels, sw_dtype from, unsigned pending,
                     sw_dtype to) {
    cast->from_size = sw_itemsize(from);
    cast->to_size = sw_itemsize(to);
    cast->steps = 0;
    if (from == SW_BOOL && to == SW_BOOL)
        add_step(cast, pending & SW_EXACT ? kernels->require_boolean : kernels->cast[from][to],
                 NULL, 1);
    if (from == to && !pending) return;

    const sw_dtype from_part = sw_dtype_part(from), to_part = sw_dtype_part(to);
    const int size = size_class(from_part), to_values = to_part == to ? 1 : 2;
    int values = from_part == from ? 1 : 2;
    if (pending & SW_BYTE_SWAP) add_step(cast, kernels->swap[size], NULL, values);
    if (pending & SW_NEGATE) {
        const bool is_float = sw_dtypes[from_part].kind == 'f';
        add_step(cast, (is_float ? kernels->negate_float : kernels->negate_integer)[size], NULL,
                 values);
    }
    if (pending & SW_CONJUGATE && values == 2) add_step(cast, kernels->conjugate[size], NULL, 2);
    if (values > to_values) add_step(cast, kernels->drop_imaginary[size], NULL, values = 1);
    if (from_part != to_part)
        add_real_cast(cast, kernels, from_part, to_part, values, pending & SW_EXACT);
    if (values < to_values) add_step(cast, kernels->add_imaginary[size_class(to_part)], NULL, 1);
    if (pending & SW_SWAP_RESULT)
        add_step(cast, kernels->swap[size_class(to_part)], NULL, to_values);
}

static int value_bits(sw_dtype integer) {
    return 8 * sw_dtypes[integer].size - (sw_dtypes[integer].kind == 'i');
}

static bool drops_imaginary(sw_dtype from, sw_dtype to) {
    return sw_dtypes[from].kind == 'c' && sw_dtypes[to].kind != 'c';
}

bool sw_cast_can_fail(sw_dtype from, unsigned pending, sw_dtype to) {
    if (to == SW_BOOL) return pending & SW_EXACT && (from == SW_BOOL || from >= SW_FLOAT32);
    if (from == to) return false;
    if (drops_imaginary(from, to)) return true;
    from = sw_dtype_part(from), to = sw_dtype_part(to);
    const char from_kind = sw_dtypes[from].kind, to_kind = sw_dtypes[to].kind;
    if (from == to || to == SW_FLOAT64) return false;
    if (from == SW_BOOL) return to == SW_FLOAT8_E8M0FNU; // which has no zero
    if (to_kind != 'f')
        return from_kind == 'f' || (from_kind == 'i' && to_kind == 'u') ||
               value_bits(from) > value_bits(to);
    if (to == SW_FLOAT32) return from == SW_FLOAT64;
    if (to == SW_BFLOAT16) return from == SW_FLOAT32 || from == SW_FLOAT64;
    if (to == SW_FLOAT16)
        return from_kind == 'f' ? sw_itemsize(from) > 1 || from == SW_FLOAT8_E8M0FNU
                                : value_bits(from) > 15;
    return true;
}

// An integer, moved so that the least that fits is 0, must have no bit above those that both types
// hold. A float's magnitude must not carry into the sign bit, which it does from the greatest power
// of two that the result holds.
bool sw_screen_prepare(sw_screen *screen, const sw_kernels *kernels, sw_dtype from,
                       unsigned pending, sw_dtype to) {
    if (pending & SW_SOURCE_CHANGES || drops_imaginary(from, to)) return false;
    const int values = sw_dtypes[from].kind == 'c' ? 2 : 1;
    from = sw_dtype_part(from), to = sw_dtype_part(to);
    const sw_scan scan = kernels->scan[size_class(from)];
    if (from == SW_BOOL && to == SW_BOOL) {
        *screen = (sw_screen){scan, UINT64_MAX, 0, ~1ull, 1};
        return true;
    }
    if (from >= SW_INT8 && from <= SW_UINT64 && to >= SW_INT8 && to <= SW_UINT64) {
        const int bits = value_bits(from) < value_bits(to) ? value_bits(from) : value_bits(to);
        const uint64_t largest = UINT64_MAX >> (64 - bits);
        const uint64_t negatives = from <= SW_INT64 && to <= SW_INT64 ? largest + 1 : 0;
        *screen = (sw_screen){scan, UINT64_MAX, negatives, ~(largest + negatives), values};
        return true;
    }
    if ((from != SW_FLOAT64 && from != SW_FLOAT32 && from != SW_BFLOAT16) ||
        (to != SW_FLOAT32 && to != SW_BFLOAT16 && to != SW_FLOAT16))
        return false;
    const int mantissa = from == SW_FLOAT64 ? 52 : from == SW_FLOAT32 ? 23 : 7;
    const uint64_t exponent = (from == SW_FLOAT64 ? 1023 : 127) + (to == SW_FLOAT16 ? 15 : 127);
    const uint64_t sign = 1ull << (8 * sw_itemsize(from) - 1);
    *screen = (sw_screen){scan, sign - 1, sign - (exponent << mantissa), sign, values};
    return true;
}

bool sw_cast_run(const sw_cast *cast, char *to, const char *from, int64_t count) {
    const sw_cast_step *first = cast->step, *last = first + cast->steps;
    if (cast->steps == 0) {
        memcpy(to, from, count * cast->to_size);
        return true;
    }
    if (cast->steps == 1) return first->kernel(to, from, count * first->values, first->parameter);

    _Alignas(64) char between[2][BATCH * LARGEST_ITEM];
    for (int64_t done = 0; done < count; done += BATCH) {
        const int64_t batch = count - done < BATCH ? count - done : BATCH;
        const char *in = from + done * cast->from_size;
        for (const sw_cast_step *step = first; step < last; step++) {
            char *out = step + 1 == last ? to + done * cast->to_size : between[(step - first) & 1];
            if (!step->kernel(out, in, batch * step->values, step->parameter)) return false;
            in = out;
        }
    }
    return true;
}

void sw_cast_find_offender(const sw_cast *cast, char *offender, const char *from, int64_t count) {
    char ignored[LARGEST_ITEM];
    for (; count > 1 && sw_cast_run(cast, ignored, from, 1); count--)
        from += cast->from_size;
    memcpy(offender, from, cast->from_size);
}
