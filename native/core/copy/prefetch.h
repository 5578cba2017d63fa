// Asks for a tile's source a few lines at a time, while the tile before it is being copied.
//
// The processor cannot foresee a hundred short runs, and memory is at its fastest only if reads
// and writes are both under way all the time. So the requests are spread evenly over the work.
#pragma once

#include <stdint.h>

enum { SW_LINE = 64 };

// Runs of `length` bytes, at `base` plus each offset from `next` up to `last`.
typedef struct {
    uintptr_t base;
    const int64_t *next, *last;
    int64_t length;
    uintptr_t at, end; // what is left of the present run
    int64_t pace;      // lines to ask for, for each SW_PACE_UNIT bytes of work
    int64_t owed;      // in the same units
} sw_prefetcher;

enum { SW_PACE_UNIT = 1 << 16 };

// For `runs` that are all to be asked for in the course of `work` bytes.
static inline sw_prefetcher sw_prefetcher_for(uintptr_t base, const int64_t *offsets, int64_t runs,
                                              int64_t length, int64_t work) {
    const int64_t lines = runs * (length + SW_LINE - 1) / SW_LINE;
    return (sw_prefetcher){base, offsets, offsets + runs, length,
                           .pace = lines * SW_PACE_UNIT / work + 1};
}

static inline void sw_prefetch(sw_prefetcher *self, int64_t bytes_of_work) {
    uintptr_t at = self->at;
    const int64_t owed = self->owed + bytes_of_work * self->pace;
    self->owed = owed & (SW_PACE_UNIT - 1);
    for (int64_t lines = (uint64_t)owed / SW_PACE_UNIT; lines--; at += SW_LINE) {
        if (at >= self->end) {
            if (self->next == self->last) break;
            at = self->base + (uintptr_t)*self->next++;
            self->end = at + (uintptr_t)self->length;
            at &= -(uintptr_t)SW_LINE;
        }
        __builtin_prefetch((const void *)at, 0, 2);
    }
    self->at = at;
}
