// The axes of a copy, reduced to as few as its two sides allow, in the destination's order.
#pragma once

#include "../view.h"

typedef struct {
    int64_t extent, block; // a tile covers `block` positions
    int64_t tiles;
    int64_t from_stride, to_stride; // in bytes
} sw_axis;

// Fills `axes`, the slowest first, and returns their number, which is at least 1. Each runs forward
// in the destination, so the origins say where the walk starts, from each side's element zero. Axes
// on which the destination does not move are dropped.
int sw_reduce_axes(sw_axis *axes, const sw_view *source, const sw_view *destination,
                   int64_t *from_origin, int64_t *to_origin);

// The axis on which the source takes its smallest steps: the last of them, if there is a tie or if
// the source is broadcast along the last.
int sw_densest_axis(const sw_axis *axes, int ndim);

static inline bool sw_steps_over(int64_t outer, int64_t stride, int64_t extent) {
    int64_t span;
    return !__builtin_mul_overflow(stride, extent, &span) && outer == span;
}

// Of `count` even shares of `bytes`, the one that `byte` falls to.
static inline int64_t sw_share_of(int64_t byte, int64_t bytes, int64_t count) {
    return byte <= 0       ? 0
           : byte >= bytes ? count
                           : (int64_t)((unsigned __int128)byte * count / (uint64_t)bytes);
}

static inline int64_t sw_clamp(int64_t value, int64_t most) {
    return value < 1 ? 1 : value > most ? most : value;
}
