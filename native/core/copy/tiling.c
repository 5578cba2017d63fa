#include "tiling.h"

#include "panel.h"
#include "shuffle.h"

enum {
    LARGEST_CELL = 16,
    SMALL_TILE = 16 << 10, // fits the first-level cache
    LARGE_TILE = 64 << 10,
    STREAMED_TILE = 8 << 10, // so that reading and writing take short turns
    SHORTEST_RUN = 1 << 10,  // in a shorter one, too many lines are partial for streaming to pay
    SHORTEST_STREAMED_ROW = 256, // of those that must be joined into runs first
    SMALLEST_UNCACHED = 2 << 20,
    SMALLEST_SHUFFLED = 256, // below this, preparing a shuffle costs more than it saves
};

// Makes a short innermost axis part of the cell, so that the kernels get long rows.
static void choose_cell(sw_tiling *tiling, int64_t item, int64_t to_item) {
    const sw_axis *inner = &tiling->axes[tiling->ndim - 1];
    const int64_t size = inner->extent * item;
    const bool folds = tiling->ndim > 1 && inner->to_stride == to_item &&
                       (size <= LARGEST_CELL || (inner->extent <= 4 && inner->from_stride != item));
    tiling->cell_items = folds ? inner->extent : 1;
    if (!folds)
        tiling->pattern.cell = (sw_cell){item, 1, item, 0};
    else if (inner->from_stride == item)
        tiling->pattern.cell = (sw_cell){size, 1, size, 0};
    else
        tiling->pattern.cell = (sw_cell){size, inner->extent, item, inner->from_stride};
    tiling->ndim -= folds;

    if (tiling->ndim == 1) {
        tiling->axes[tiling->ndim++] = tiling->axes[0];
        tiling->axes[0] = (sw_axis){.extent = 1, .block = 1};
    }
}

// A tile's rows follow the axis on which the source is densest, if the columns do not already.
// Returns whether they do so, which makes the copy a transpose.
static bool choose_rows(sw_tiling *tiling) {
    const int last = tiling->ndim - 1;
    const int densest = sw_densest_axis(tiling->axes, tiling->ndim);
    const bool crosses = densest != last;
    tiling->row_axis = crosses ? densest : last - 1;
    tiling->column_axis = last;
    tiling->pattern.row_stride = tiling->axes[tiling->row_axis].from_stride;
    tiling->pattern.column_stride = tiling->axes[last].from_stride;
    return crosses;
}

static sw_move choose_move(sw_tiling *tiling, const sw_kernels *kernels, int64_t bytes) {
    sw_pattern *pattern = &tiling->pattern;
    const int64_t size = pattern->cell.size;
    if (pattern->cell.pieces == 1) {
        if (pattern->column_stride == size) return kernels->rows;
        if (sw_magnitude(pattern->row_stride) == size && size <= 16 && !(size & (size - 1)) &&
            tiling->axes[tiling->row_axis].extent * size >= 16 && pattern->column_stride)
            return kernels->transpose;
    }
    if (kernels->shuffle && bytes >= SMALLEST_SHUFFLED &&
        sw_shuffle_prepare(&pattern->shuffle, &pattern->cell, pattern->column_stride))
        return kernels->shuffle;
    return kernels->gather;
}

// Whether a tile's rows follow each other in the destination.
static bool are_neighbours(const sw_tiling *tiling, int64_t columns) {
    return sw_steps_over(tiling->axes[tiling->row_axis].to_stride,
                         tiling->axes[tiling->column_axis].to_stride, columns);
}

// A pitch of an odd number of lines spreads the rows over the cache's sets. Short rows that are
// neighbours stay so, and leave as one run.
static int64_t staging_pitch_of(const sw_tiling *tiling, bool crosses) {
    const int64_t columns = tiling->axes[tiling->column_axis].block,
                  width = columns * tiling->pattern.cell.size;
    return are_neighbours(tiling, columns) && (width < 8 * SW_LINE || !crosses)
               ? width
               : ((width + SW_LINE - 1) & -SW_LINE) | SW_LINE;
}

// Sets the rows and columns of a tile. A tile is kept small where its bytes are visited twice.
static void choose_blocks(sw_tiling *tiling, const sw_workspace *space, bool crosses, bool staged,
                          int64_t bytes) {
    sw_axis *rows = &tiling->axes[tiling->row_axis], *columns = &tiling->axes[tiling->column_axis];
    const int64_t size = tiling->pattern.cell.size,
                  small_tile = tiling->streams ? STREAMED_TILE : SMALL_TILE;
    const bool by_pieces =
        tiling->move == space->kernels->gather && tiling->pattern.cell.pieces > 1;
    if (bytes <= SW_SMALL_SCRATCH) {
        rows->block = rows->extent;
        columns->block = columns->extent;
    } else if (!crosses) {
        const int64_t tile = staged || by_pieces ? small_tile : LARGE_TILE;
        columns->block = sw_clamp(tile / size, columns->extent);
        rows->block = sw_clamp(tile / (columns->block * size), rows->extent);
    } else if (tiling->move == space->kernels->shuffle) {
        rows->block = sw_clamp(SW_LINE, rows->extent);
        columns->block = sw_clamp(small_tile / (rows->block * size), columns->extent);
    } else {
        // Several lines of each source row and of each result row, so that both are prefetched.
        const bool small = staged && bytes < SMALLEST_UNCACHED;
        rows->block = sw_clamp((small ? 2 : 8) * SW_LINE / size, rows->extent);
        columns->block =
            sw_clamp((small ? SMALL_TILE : LARGE_TILE) / (rows->block * size), columns->extent);
    }
    tiling->staging_pitch = 0;
    if (!staged) return;
    if (columns->block * size > space->scratch_size / 2)
        columns->block = space->scratch_size / 2 / size;
    tiling->staging_pitch = staging_pitch_of(tiling, crosses);
    if (rows->block * tiling->staging_pitch > space->scratch_size)
        rows->block = space->scratch_size / tiling->staging_pitch;
}

// Repeats a footprint `count` times, `stride` bytes apart.
static void repeat(sw_footprint *self, int64_t count, int64_t stride) {
    const int64_t span = (count - 1) * stride;
    if (sw_magnitude(stride) <= self->length + SW_LINE) {
        self->length += sw_magnitude(span);
        for (int64_t i = 0; span < 0 && i < self->count; i++)
            self->offsets[i] += span;
        return;
    }
    const int64_t once = self->count;
    self->count = once * count <= SW_MOST_RUNS ? once * count : 0;
    for (int64_t i = once; i < self->count; i++)
        self->offsets[i] = self->offsets[i - once] + stride;
}

static void trace_footprint(sw_tiling *tiling) {
    const sw_pattern *pattern = &tiling->pattern;
    sw_footprint *footprint = &tiling->footprint;
    footprint->count = 1;
    footprint->length = pattern->cell.piece_size;
    footprint->offsets[0] = 0;
    repeat(footprint, tiling->axes[tiling->column_axis].block, pattern->column_stride);
    repeat(footprint, pattern->cell.pieces, pattern->cell.piece_stride);
    repeat(footprint, tiling->axes[tiling->row_axis].block, pattern->row_stride);
}

// Tiles of two axes.
static void prepare_plain(sw_tiling *tiling, const sw_workspace *space, int64_t bytes, int64_t item,
                          int64_t to_item, bool writes, bool casts) {
    choose_cell(tiling, item, to_item);
    const bool crosses = choose_rows(tiling);
    tiling->move = choose_move(tiling, space->kernels, bytes);
    tiling->panel.strip = 0;

    const sw_axis *columns = &tiling->axes[tiling->column_axis];
    const int64_t width = columns->extent * tiling->cell_items * to_item;
    const bool neighbours = are_neighbours(tiling, columns->extent);
    tiling->scatters = !writes || columns->to_stride != tiling->cell_items * to_item;
    // Staging only in order to stream costs about what it saves. It pays for a shuffle into several
    // rows, and for a broadcast, which reads nothing.
    const bool by_rows = tiling->move == space->kernels->rows,
               deals = crosses && tiling->move == space->kernels->shuffle;
    const bool pays =
        casts || (by_rows ? width >= SHORTEST_STREAMED_ROW : deals || !columns->from_stride);
    tiling->streams =
        space->uncached && space->kernels->stream && !tiling->scatters && pays &&
        width * (neighbours ? tiling->axes[tiling->row_axis].extent : 1) >= SHORTEST_RUN;
    const bool staged = by_rows ? tiling->streams && neighbours && width < SHORTEST_RUN
                                : casts || tiling->scatters || tiling->streams;
    choose_blocks(tiling, space, crosses, staged, bytes);
    if (tiling->streams) trace_footprint(tiling);
}

void sw_tiling_prepare(sw_tiling *tiling, const sw_workspace *space, const sw_view *source,
                       const sw_view *destination, bool casts) {
    const sw_view *leader = destination ? destination : source;
    const int64_t bytes = sw_view_nbytes(source), item = sw_itemsize(source->dtype),
                  to_item = sw_itemsize(leader->dtype);
    tiling->ndim =
        sw_reduce_axes(tiling->axes, source, leader, &tiling->from_origin, &tiling->to_origin);
    if (!destination || space->scratch_size < SW_SCRATCH ||
        !sw_panel_prepare(tiling, space, item, to_item))
        prepare_plain(tiling, space, bytes, item, to_item, destination, casts);

    tiling->tiles = 1;
    for (int i = 0; i < tiling->ndim; i++) {
        sw_axis *axis = &tiling->axes[i];
        axis->tiles = axis->block == axis->extent ? 1 : (axis->extent - 1) / axis->block + 1;
        tiling->tiles *= axis->tiles;
    }
}
