// Up to 16 bytes in a thread's registers. Any index into them must be a constant once it is
// inlined.
#pragma once

#include "table.h"

typedef struct __attribute__((aligned(16))) {
    uint32_t word[4];
} pack;

typedef struct __attribute__((aligned(8))) {
    uint32_t word[2];
} half_pack;

INLINE pack pack_of(uint64_t low, uint64_t high) {
    const pack made = {
        {(uint32_t)low, (uint32_t)(low >> 32), (uint32_t)high, (uint32_t)(high >> 32)}};
    return made;
}

INLINE uint64_t lane_of(pack from, int size, int lane) {
    const int word = lane * size / 4;
    if (size == 8) return from.word[word] | (uint64_t)from.word[word + 1] << 32;
    return from.word[word] >> lane * size % 4 * 8 & 0xFFFFFFFFu >> (32 - 8 * size);
}

// The lane is zero so far, and the value has no bits beyond it.
INLINE void set_lane(pack *to, int size, int lane, uint64_t value) {
    const int word = lane * size / 4;
    to->word[word] |= (uint32_t)value << lane * size % 4 * 8;
    if (size == 8) to->word[word + 1] = (uint32_t)(value >> 32);
}

// Runs a statement with the width as a constant, so that its loads follow each other unhindered.
#define WITH_WIDTH(width, statement)                                                               \
    switch (width) {                                                                               \
    case 16: {                                                                                     \
        enum { WIDTH = 16 };                                                                       \
        statement;                                                                                 \
    } break;                                                                                       \
    case 8: {                                                                                      \
        enum { WIDTH = 8 };                                                                        \
        statement;                                                                                 \
    } break;                                                                                       \
    case 4: {                                                                                      \
        enum { WIDTH = 4 };                                                                        \
        statement;                                                                                 \
    } break;                                                                                       \
    case 2: {                                                                                      \
        enum { WIDTH = 2 };                                                                        \
        statement;                                                                                 \
    } break;                                                                                       \
    default: {                                                                                     \
        enum { WIDTH = 1 };                                                                        \
        statement;                                                                                 \
    }                                                                                              \
    }

// The address is a multiple of the width.
INLINE pack load(uint64_t address, int width) {
    if (width == 16) return GLOBAL(const pack, address);
    pack loaded = {{0}};
    if (width == 8) {
        const half_pack half = GLOBAL(const half_pack, address);
        loaded.word[0] = half.word[0], loaded.word[1] = half.word[1];
    } else {
        loaded.word[0] = width == 4   ? GLOBAL(const uint32_t, address)
                         : width == 2 ? GLOBAL(const uint16_t, address)
                                      : GLOBAL(const uint8_t, address);
    }
    return loaded;
}

INLINE void store(uint64_t address, int width, pack value) {
    const half_pack half = {{value.word[0], value.word[1]}};
    if (width == 16)
        GLOBAL(pack, address) = value;
    else if (width == 8)
        GLOBAL(half_pack, address) = half;
    else if (width == 4)
        GLOBAL(uint32_t, address) = value.word[0];
    else if (width == 2)
        GLOBAL(uint16_t, address) = (uint16_t)value.word[0];
    else
        GLOBAL(uint8_t, address) = (uint8_t)value.word[0];
}

INLINE pack load_bytes(uint64_t address, int width) {
    uint64_t low = 0, high = 0;
    ROLLED while (width--) {
        high = high << 8 | low >> 56;
        low = low << 8 | GLOBAL(const uint8_t, address + width);
    }
    return pack_of(low, high);
}

INLINE void store_bytes(uint64_t address, int width, pack value) {
    uint64_t low = lane_of(value, 8, 0), high = lane_of(value, 8, 1);
    ROLLED for (int i = 0; i < width; i++) {
        GLOBAL(uint8_t, address + i) = (uint8_t)low;
        low = low >> 8 | high << 56;
        high >>= 8;
    }
}
