// The kernels' cast of one element against the host's, for every pair of dtypes and every change.
#include <math.h>

#include "core/copy/cast.h"
#include "core/copy/dispatch.h"
#include "core/cuda/tasks.h"
#include "host_primitives.h"
#include "trees.h"

#define GLOBAL(type, address) (*(type *)(address))
#include "core/cuda/kernels/values.h"

enum { VALUES = 768 };

// Any bits, or a number near a power of two: there lie the limits, and the ties of rounding.
static void make_part(uint64_t *state, char *to, sw_dtype part) {
    const uint64_t bits = next_random(state), choice = next_random(state);
    const int size = (int)sw_itemsize(part), step = (int)(choice >> 8 & 3) - 1;
    uint64_t value = bits;
    if (choice % 4 && sw_dtypes[part].kind != 'f') {
        value = (1ull << bits % 64 | 1ull << (bits >> 8) % 64 >> (bits >> 16) % 64) + step;
        if (choice & 16) value = -value;
    } else if (choice % 4 && size >= 4) {
        static const int powers[] = {-150, -149, -127, -126, -25, -24, -14, -9, -1, 0,  0,   1,
                                     4,    7,    8,    9,    15,  16,  31,  32, 63, 64, 128, 2000};
        double x = ldexp(choice & 16 ? -1 : 1, powers[bits % 24]);
        if (choice & 32) x *= 1 + ldexp(choice & 64 ? -1 : 1, -(int)((bits >> 8) % 27));
        value = size == 8 ? bits_of_double(x)
                          : bits_of_single(fabs(x) < 0x1.ffffffp127
                                               ? (float)x
                                               : copysignf(INFINITY, (float)(x > 0) - 0.5f));
        value += step;
    }
    if (!(choice >> 20 & 15)) value = 0;
    memcpy(to, &value, size);
}

static void check_pair(sw_dtype from, unsigned pending, sw_dtype to, const pack *values) {
    sw_cast cast;
    sw_cast_prepare(&cast, sw_active_kernels(), from, pending, to);
    const sw_kernel_layout layout = sw_layout_of_cast(from, pending, to);
    for (int i = 0; layout.cast != SW_CAST_NONE && i < (pending & ~SW_EXACT ? VALUES / 8 : VALUES);
         i++) {
        pack expected, general = values[i], tuned = values[i];
        const bool fits = sw_cast_run(&cast, (char *)&expected, (const char *)&values[i], 1);
        bool lost = false, tuned_lost = false;
        cast_element(&general, &layout, &lost);
        if (layout.cast != SW_CAST_ANY) {
            cast_pack(&tuned, layout.cast, pending, &tuned_lost);
            CHECK(tuned_lost == lost && (lost || !memcmp(&tuned, &general, cast.to_size)));
        }
        CHECK(fits || sw_cast_can_fail(from, pending, to));
        if (lost != fits &&
            (lost || same_element((char *)&general, (char *)&expected, from, pending, to)))
            continue;
        fprintf(stderr, "%s to %s with %u, of %08x%08x\n", sw_dtypes[from].name, sw_dtypes[to].name,
                pending, values[i].word[1], values[i].word[0]);
        CHECK(!"the same result");
    }
}

int main(void) {
    static const unsigned changes[] = {
        0, SW_EXACT, SW_NEGATE, SW_CONJUGATE | SW_EXACT, SW_BYTE_SWAP, SW_SWAP_RESULT, 31};
    uint64_t state = 1;
    for (sw_dtype from = 0; from < SW_DTYPE_COUNT; from++) {
        const sw_dtype part = sw_dtype_part(from);
        for (sw_dtype to = 0; sw_dtype_casts(from) && to < SW_DTYPE_COUNT; to++) {
            pack values[VALUES] = {{{0}}};
            for (int i = 0; i < VALUES; i++) {
                for (int64_t at = 0; at < sw_itemsize(from); at += sw_itemsize(part))
                    make_part(&state, (char *)&values[i] + at, part);
                if (sw_itemsize(from) == 1) values[i].word[0] = (uint8_t)(i * 37);
            }
            const unsigned needed = part != from && sw_dtypes[to].kind != 'c' ? SW_EXACT : 0;
            const unsigned possible = from == SW_BOOL ? ~SW_SOURCE_CHANGES : ~0;
            for (size_t i = 0; sw_dtype_casts(to) && i < sizeof changes / sizeof *changes; i++)
                check_pair(from, (changes[i] & possible) | needed, to, values);
        }
    }
}
