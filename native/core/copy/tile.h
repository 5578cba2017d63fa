// One tile, and what a thread needs in order to copy the tiles of a layout.
#pragma once

#include "cast.h"
#include "tiling.h"

typedef struct {
    sw_workspace space;
    sw_cast cast;
    sw_tiling tiling; // for those two
    bool writes;      // or else the cast's results are dropped
    bool screens;     // values that pass the screen are not cast; never if it writes
    sw_screen screen;
    char offender[16]; // after a failure, the element that did not fit
} sw_tiles;

typedef struct {
    char *to;
    const char *from;
    int64_t rows, columns;
    int64_t first_row, first_column;
} sw_tile;

// Casts contiguous elements. If one does not fit, keeps it as the offender and returns false.
static inline bool sw_tiles_cast(sw_tiles *tiles, char *to, const char *from, int64_t count) {
    if (sw_cast_run(&tiles->cast, to, from, count)) return true;
    sw_cast_find_offender(&tiles->cast, tiles->offender, from, count);
    return false;
}
