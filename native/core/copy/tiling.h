// Cuts a copy into tiles that suit the caches, and picks the kernel that moves them.
#pragma once

#include "../view.h"
#include "kernels.h"

typedef struct {
    int64_t extent, block; // in cells
    int64_t tiles;
    int64_t from_stride; // in bytes
    int64_t to_stride;   // in items
} sw_axis;

typedef struct {
    int ndim; // at least 2; the last axis holds a tile's columns
    int row_axis;
    sw_axis axes[SW_MAX_RANK + 1];
    int64_t tiles;
    int64_t cell_items;
    sw_pattern pattern;
    sw_move move;
    int64_t staging_pitch; // of the buffer between the move and a cast; 0 if there is none

} sw_tiling;

// `source` has elements. `casts` says that they change on the way.
void sw_tiling_prepare(sw_tiling *tiling, const sw_kernels *kernels, const sw_view *source,
                       bool casts);
