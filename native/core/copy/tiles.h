// Copies the tiles of one layout: moves each, passes it through the cast, and stores it.
#pragma once

#include "cast.h"
#include "tiling.h"

typedef struct {
    sw_workspace space;
    sw_cast cast;
    sw_tiling tiling;  // for those two
    bool writes;       // or else the cast's results are dropped
    char offender[16]; // after a failure, the element that did not fit
} sw_tiles;

typedef struct {
    char *to;
    const char *from;
    int64_t rows, columns;
    int64_t first_row, first_column;
} sw_tile;

// Casts contiguous elements. If one does not fit, keeps it as the offender and returns false.
bool sw_tiles_cast(sw_tiles *tiles, char *to, const char *from, int64_t count);

// Copies tiles [begin, end), given each side's element zero. False if an element does not fit.
bool sw_tiles_copy(sw_tiles *tiles, char *to, const char *from, int64_t begin, int64_t end);
