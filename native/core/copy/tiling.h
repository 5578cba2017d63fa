// Cuts a copy into tiles that suit the caches, and picks the kernel that moves them.
#pragma once

#include "../view.h"
#include "kernels.h"

typedef struct {
    int64_t extent, block; // in cells
    int64_t tiles;
    int64_t from_stride, to_stride; // in bytes
} sw_axis;

typedef struct {
    int ndim; // at least 2; the last axis holds a tile's columns
    int row_axis;
    sw_axis axes[SW_MAX_RANK + 1];
    int64_t from_origin, to_origin; // of the first tile, from element zero
    int64_t tiles;
    int64_t cell_items;
    bool scatters; // a row's cells are not neighbours in the destination, or there is none
    sw_pattern pattern;
    sw_move move;
    int64_t staging_pitch; // of the buffer between the move and a cast; 0 if there is none
} sw_tiling;

// `source` has elements. `casts` says that they change on the way. Without a destination, the
// tiles follow the source's memory, and visit a broadcast element once.
void sw_tiling_prepare(sw_tiling *tiling, const sw_kernels *kernels, const sw_view *source,
                       const sw_view *destination, bool casts, int64_t staging_size);
