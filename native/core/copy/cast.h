// A change of values, as a short chain of kernels that runs in the first-level cache.
#pragma once

#include "changes.h"
#include "kernels.h"

typedef struct {
    sw_map_values kernel;
    const void *parameter;
    int values; // in each element: 2 for a complex one
} sw_cast_step;

typedef struct {
    int64_t from_size, to_size;
    int steps; // 0 if the bytes stay as they are
    sw_cast_step step[8];
} sw_cast;

void sw_cast_prepare(sw_cast *cast, const sw_kernels *kernels, sw_dtype from, unsigned pending,
                     sw_dtype to);

static inline bool sw_cast_only_moves(sw_dtype from, unsigned pending, sw_dtype to) {
    return from == to && from != SW_BOOL && !(pending & ~SW_EXACT);
}

// False only if every value fits. Cheap, and so cautious about the 8-bit floats.
bool sw_cast_can_fail(sw_dtype from, unsigned pending, sw_dtype to);

// False if an element does not fit.
bool sw_cast_run(const sw_cast *cast, char *to, const char *from, int64_t count);

// After sw_cast_run has failed on these elements, copies the first that does not fit.
__attribute__((cold)) void sw_cast_find_offender(const sw_cast *cast, char *offender,
                                                 const char *from, int64_t count);

// A test that only reads, for values that plainly fit. Any others must be cast to find out.
typedef struct {
    sw_scan scan;
    uint64_t keep, bias, suspect;
    int values; // in each element
} sw_screen;

// False if there is none for this cast.
bool sw_screen_prepare(sw_screen *screen, const sw_kernels *kernels, sw_dtype from,
                       unsigned pending, sw_dtype to);

static inline bool sw_screen_passes(const sw_screen *screen, const char *from, int64_t count) {
    return !(screen->scan(from, count * screen->values, screen->keep, screen->bias) &
             screen->suspect);
}
