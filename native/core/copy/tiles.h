// Copies the tiles of one layout: moves each, passes it through the cast, and stores it.
#pragma once

#include "cast.h"
#include "tiling.h"

// The least staging memory that works, and the most that is of use.
enum { SW_SMALL_STAGING = 8 << 10, SW_STAGING = 96 << 10 };

typedef struct {
    // Set by the caller. The staging memory starts on a cache line.
    sw_cast cast;
    char *staging;
    int64_t staging_size;

    const sw_kernels *kernels;
    bool writes;
    int64_t count;
    sw_tiling tiling;
    char offender[16]; // after a failure, the element that did not fit
} sw_tiles;

// `source` has elements. Without a destination, the cast's results are dropped.
void sw_tiles_prepare(sw_tiles *tiles, const sw_kernels *kernels, const sw_view *source,
                      const sw_view *destination);

// Copies tiles [begin, end), given each side's element zero. False if an element does not fit.
bool sw_tiles_copy(sw_tiles *tiles, char *to, const char *from, int64_t begin, int64_t end);
