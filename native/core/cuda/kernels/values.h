// The casts of copy/cast.c, with the same results, on values in registers. Each sets `lost` for a
// value that does not fit. A NaN's payload is kept as x86 and Arm keep it, which a GPU does not do.
// Packs are changed in place, since NVIDIA's compiler can loop for ever on a choice between two.
#pragma once

#include "packs.h"

#define SIGN_32 0x80000000u

INLINE uint64_t mask_of(int size) {
    return ~0ull >> (64 - 8 * size);
}

INLINE bool is_nan(uint32_t single) {
    return (single & ~SIGN_32) > SW_INFINITE;
}

INLINE uint32_t widen_to_single(uint32_t bits, int kind, const sw_minifloat *format) {
    if (kind == SW_SINGLE) return bits;
    if (kind == SW_BRAIN) return bits << 16;
    if (kind == SW_MINI) return sw_minifloat_decode(bits, format);
    return (bits & 0x7FFF) > 0x7C00 ? bits >> 15 << 31 | SW_QUIET_NAN | (bits & 0x3FF) << 13
                                    : widen_half((uint16_t)bits);
}

INLINE uint64_t widen_to_double(uint32_t single) {
    if (!is_nan(single)) return bits_of_double((double)single_of(single));
    return (uint64_t)(single >> 31) << 63 | 0x7FF8ull << 48 | (uint64_t)(single & 0x7FFFFF) << 29;
}

INLINE uint32_t narrow_single(uint32_t single, int kind, const sw_minifloat *format, bool *lost) {
    const uint32_t magnitude = single & ~SIGN_32;
    if (kind == SW_SINGLE) return single;
    if (kind == SW_BRAIN) {
        *lost |= magnitude - 0x7F7F8000 < SW_INFINITE - 0x7F7F8000;
        return (is_nan(single) ? single | 0x400000 : single + 0x7FFF + (single >> 16 & 1)) >> 16;
    }
    if (kind == SW_HALF) {
        *lost |= magnitude - 0x477FF000 < SW_INFINITE - 0x477FF000; // from 65520 up
        return is_nan(single) ? single >> 31 << 15 | 0x7E00 | (single >> 13 & 0x3FF)
                              : round_to_half(single);
    }
    const int32_t code = sw_minifloat_encode(single, format);
    *lost |= code == SW_NO_CODE;
    return (uint8_t)code;
}

// On the way to a smaller float it rounds to odd, after which rounding again is exact.
INLINE uint32_t narrow_double(uint64_t bits, bool is_final, bool *lost) {
    const double x = double_of(bits);
    const uint64_t magnitude = bits << 1 >> 1, infinite = 0x7FFull << 52;
    if (magnitude > infinite)
        return (uint32_t)(bits >> 63) << 31 | SW_QUIET_NAN | ((uint32_t)(bits >> 29) & 0x7FFFFF);
    const uint32_t nearest = bits_of_single((float)x);
    if (is_final) {
        *lost |= (nearest & ~SIGN_32) == SW_INFINITE && magnitude != infinite;
        return nearest;
    }
    const uint64_t rounded = bits_of_double((double)single_of(nearest & ~SIGN_32));
    return (nearest - (rounded > magnitude)) | (rounded != magnitude);
}

INLINE uint64_t float_to_integer(double x, sw_element to, bool exact, bool *lost) {
    if (to.kind == SW_BOOLEAN) {
        *lost |= exact && x != 0 && x != 1;
        return x != 0;
    }
    const bool is_signed = to.kind == SW_SIGNED;
    const double limit = double_of((uint64_t)(1023 + 8 * to.size - is_signed) << 52);
    const double lowest = is_signed ? -limit : 0;
    if (!(x < limit && (x > lowest - 1 || x == lowest))) return *lost = true;
    const double size = x < 0 ? -x : x;
    const uint64_t magnitude = (uint64_t)size;
    *lost |= exact && (double)magnitude != size;
    return (x < 0 ? -magnitude : magnitude) & mask_of(to.size);
}

INLINE int64_t sign_extended(uint64_t bits, int size) {
    return (int64_t)(bits << (64 - 8 * size)) >> (64 - 8 * size);
}

INLINE uint64_t cast_integer(uint64_t bits, sw_element from, sw_element to, bool exact,
                             bool *lost) {
    if (from.kind == SW_BOOLEAN) *lost |= exact && to.kind == SW_BOOLEAN && bits > 1;
    if (from.kind == SW_BOOLEAN || to.kind == SW_BOOLEAN) bits = bits != 0;
    const uint64_t value = from.kind == SW_SIGNED && to.kind != SW_BOOLEAN
                               ? (uint64_t)sign_extended(bits, from.size)
                               : bits;
    const bool negative = from.kind == SW_SIGNED && (int64_t)value < 0;
    if (to.kind <= SW_UNSIGNED) {
        const uint64_t kept = value & mask_of(to.size);
        const uint64_t again = to.kind == SW_SIGNED ? (uint64_t)sign_extended(kept, to.size) : kept;
        *lost |= again != value || (to.kind == SW_SIGNED && (int64_t)again < 0) != negative;
        return kept;
    }
    uint64_t magnitude = negative ? -value : value;
    if (to.kind == SW_DOUBLE) return bits_of_double((double)magnitude) | (uint64_t)negative << 63;
    if (to.kind != SW_SINGLE && magnitude >> 24) { // rounds to odd
        const uint64_t excess = ~0ull >> (24 + leading_zeros_64(magnitude));
        magnitude = (magnitude | ((magnitude & excess) + excess)) & ~excess;
    }
    const float single = from.size < 8 ? (float)(uint32_t)magnitude : (float)magnitude;
    return bits_of_single(single) | (uint32_t)negative << 31;
}

// One real value. `formats` are those of a layout.
INLINE uint64_t cast_value(uint64_t bits, sw_element from, sw_element to, bool exact,
                           const sw_minifloat *formats, bool *lost) {
    uint32_t single;
    if (from.kind <= SW_UNSIGNED) {
        bits = cast_integer(bits, from, to, exact, lost);
        if (to.kind <= SW_DOUBLE) return bits;
        single = (uint32_t)bits;
    } else if (from.kind == SW_DOUBLE && to.kind > SW_DOUBLE) {
        single = narrow_double(bits, to.kind == SW_SINGLE, lost);
    } else {
        single =
            from.kind == SW_DOUBLE ? 0 : widen_to_single((uint32_t)bits, from.kind, &formats[0]);
        if (from.kind != SW_DOUBLE && to.kind <= SW_DOUBLE) bits = widen_to_double(single);
        if (to.kind == SW_DOUBLE) return bits;
        if (to.kind < SW_DOUBLE) return float_to_integer(double_of(bits), to, exact, lost);
    }
    return narrow_single(single, to.kind, &formats[1], lost);
}

INLINE uint64_t swap_bytes(uint64_t bits, int size) {
    const uint32_t low = (uint32_t)bits, high = (uint32_t)(bits >> 32);
    return ((uint64_t)permute_bytes(low, 0, 0x0123) << 32 | permute_bytes(high, 0, 0x0123)) >>
           (64 - 8 * size);
}

// One element of any type, with every change.
INLINE void cast_element(pack *value, const sw_kernel_layout *layout, bool *lost) {
    const sw_element from = layout->from, to = layout->to;
    const unsigned changes = layout->changes;
    const uint64_t sign = 1ull << (8 * from.size - 1), first = lane_of(*value, 8, 0);
    const uint64_t second = from.size == 8 ? lane_of(*value, 8, 1) : first >> 8 * from.size;
    uint64_t real = 0, imaginary = 0;
    ROLLED for (int part = 0; part < from.parts; part++) {
        uint64_t bits = (part ? second : first) & mask_of(from.size);
        if (changes & SW_BYTE_SWAP) bits = swap_bytes(bits, from.size);
        if (changes & SW_NEGATE && from.kind != SW_MINI)
            bits = from.kind <= SW_UNSIGNED ? -bits & mask_of(from.size) : bits ^ sign;
        if (changes & SW_CONJUGATE && part) bits ^= sign;
        if (part == to.parts) {
            *lost |= (bits & ~sign) != 0;
            break;
        }
        if (!layout->keeps_parts)
            bits = cast_value(bits, from, to, changes & SW_EXACT, layout->formats, lost);
        if (changes & SW_SWAP_RESULT) bits = swap_bytes(bits, to.size);
        if (part)
            imaginary = bits;
        else
            real = bits;
    }
    if (to.size < 8) real |= imaginary << 8 * to.size;
    value->word[0] = (uint32_t)real, value->word[1] = (uint32_t)(real >> 32);
    value->word[2] = (uint32_t)imaginary, value->word[3] = (uint32_t)(imaginary >> 32);
}

// As many elements as the wider type has in a pack. Those that a narrow load left zero stay so.
INLINE void cast_lanes(pack *values, int from_kind, int from_size, int to_kind, int to_size,
                       bool *lost) {
    const sw_element from = {(uint8_t)from_kind, (uint8_t)from_size, 1},
                     to = {(uint8_t)to_kind, (uint8_t)to_size, 1};
    const sw_minifloat unused[2] = {{0}};
    pack results = {{0}};
    UNROLLED for (int lane = 0; lane < SW_PACK / (from_size > to_size ? from_size : to_size);
                  lane++)
        set_lane(&results, to_size, lane,
                 cast_value(lane_of(*values, from_size, lane), from, to, false, unused, lost));
    UNROLLED for (int i = 0; i < 4; i++) values->word[i] = results.word[i];
}

INLINE void cast_booleans(pack *values, bool exact, bool *lost) {
    UNROLLED for (int i = 0; i < 4; i++) {
        const uint32_t four = values->word[i];
        *lost |= exact && four & 0xFEFEFEFE;
        values->word[i] = (((four & 0x7F7F7F7F) + 0x7F7F7F7F) | four) >> 7 & 0x01010101;
    }
}

// Any cast but SW_CAST_ANY.
INLINE void cast_pack(pack *values, int cast, unsigned changes, bool *lost) {
#define AS_CASE(from, from_size, to, to_size)                                                      \
    case SW_TUNED_CAST(from, from_size, to, to_size):                                              \
        cast_lanes(values, SW_##from, from_size, SW_##to, to_size, lost);                          \
        break;
    if (cast <= SW_CAST_FILL) return;
    switch (cast) {
        SW_EACH_TUNED_CAST(AS_CASE)
    default: cast_booleans(values, changes & SW_EXACT, lost);
    }
}
