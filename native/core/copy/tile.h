// How a layout is cut into tiles, and what a thread needs in order to copy them.
#pragma once

#include "axes.h"
#include "cast.h"

// The least scratch memory that works, and the most that is of use.
enum { SW_SMALL_SCRATCH = 8 << 10, SW_SCRATCH = 116 << 10 };

// What a tiling depends on, beside the two layouts.
typedef struct {
    const sw_kernels *kernels;
    bool uncached; // the job is too large for the caches
    char *scratch; // starts on a cache line
    int64_t scratch_size;
} sw_workspace;

// Axes that are numbered as one, the innermost first.
enum { SW_MOST_GROUPED = 16 };
typedef struct {
    int count;
    int64_t cells;
    int64_t extents[SW_MOST_GROUPED], strides[SW_MOST_GROUPED];
} sw_axis_group;

// A tile whose rows, and whose columns, may each run over several axes; see panel.h.
typedef struct {
    sw_axis_group rows;    // with the destination's strides
    sw_axis_group columns; // with the source's
    int64_t strip;         // the rows that are moved at a time; 0 if the tile is no panel
    int64_t overlap;       // the columns that a panel may borrow from the next, to fill its lines
} sw_panel;

// The source of a whole tile that is no panel, as a few runs of memory. None if it is too
// scattered.
enum { SW_MOST_RUNS = 32 };
typedef struct {
    int64_t count, length;
    int64_t offsets[SW_MOST_RUNS];
} sw_footprint;

typedef struct {
    int ndim; // at least 2
    int row_axis, column_axis;
    sw_axis axes[SW_MAX_RANK + 1];
    int64_t from_origin, to_origin; // of the first tile, from element zero
    int64_t tiles;
    int64_t cell_items;
    sw_pattern pattern;
    sw_move move;
    sw_panel panel;
    sw_footprint footprint; // set only if it streams
    int64_t staging_pitch;  // of the rows that the move leaves in scratch memory; 0 if it does not
    bool scatters;          // a row's cells are not neighbours in the destination, or there is none
    bool streams;           // results bypass the caches
} sw_tiling;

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
