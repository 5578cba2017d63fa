#include "tiling.h"

#include "shuffle.h"

enum {
    LINE = 64,
    LARGEST_CELL = 16,
    SMALL_TILE = 16 << 10, // fits the first-level cache
    LARGE_TILE = 64 << 10,

    SMALLEST_UNCACHED = 2 << 20,
    SMALLEST_SHUFFLED = 256, // below this, preparing a shuffle costs more than it saves
};

static int64_t clamp(int64_t value, int64_t extent) {
    return value < 1 ? 1 : value > extent ? extent : value;
}

// Lists the axes that move, each running forward in the destination, the slowest first.
static void sort_axes(sw_tiling *tiling, const sw_view *source, const int64_t *to_strides) {
    tiling->ndim = 0;
    tiling->from_origin = tiling->to_origin = 0;
    for (int i = 0; i < source->ndim; i++) {
        sw_axis axis = {.extent = source->shape[i],
                        .from_stride = source->strides[i],
                        .to_stride = to_strides[i]};
        if (axis.extent == 1 || axis.to_stride == 0) continue;
        if (axis.to_stride < 0) {
            tiling->from_origin += (axis.extent - 1) * axis.from_stride;
            tiling->to_origin += (axis.extent - 1) * axis.to_stride;
            axis.from_stride = -axis.from_stride;
            axis.to_stride = -axis.to_stride;
        }
        int slot = tiling->ndim++;
        for (; slot && tiling->axes[slot - 1].to_stride < axis.to_stride; slot--)
            tiling->axes[slot] = tiling->axes[slot - 1];
        tiling->axes[slot] = axis;
    }
}

static bool steps_over(int64_t outer, int64_t stride, int64_t extent) {
    int64_t span;
    return !__builtin_mul_overflow(stride, extent, &span) && outer == span;
}

// Merges neighbours that both sides hold as one.
static void merge_axes(sw_tiling *tiling) {
    sw_axis *axes = tiling->axes;
    int ndim = 0;
    for (int i = 0; i < tiling->ndim; i++) {
        sw_axis axis = axes[i];
        if (ndim && steps_over(axes[ndim - 1].from_stride, axis.from_stride, axis.extent) &&
            steps_over(axes[ndim - 1].to_stride, axis.to_stride, axis.extent))
            axis.extent *= axes[--ndim].extent;
        axes[ndim++] = axis;
    }
    tiling->ndim = ndim;
}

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
        tiling->axes[0] = (sw_axis){.extent = 1};
    }
}

// A tile's rows follow the axis on which the source is densest, if the columns do not already.
// Returns whether they do so, which makes the copy a transpose.
static bool choose_rows(sw_tiling *tiling) {
    const int last = tiling->ndim - 1;
    int64_t smallest = sw_magnitude(tiling->axes[last].from_stride);
    bool crosses = false;
    tiling->row_axis = last - 1;
    for (int axis = 0; axis < last; axis++) {
        const int64_t stride = sw_magnitude(tiling->axes[axis].from_stride);
        if (stride == 0 || stride >= smallest) continue;
        smallest = stride;
        tiling->row_axis = axis;
        crosses = true;
    }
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

// A pitch of an odd number of lines spreads the rows over the cache's sets. Short rows that are
// neighbours in the result stay so, and are cast in one run.
static int64_t staging_pitch_of(const sw_tiling *tiling) {
    const sw_axis *columns = &tiling->axes[tiling->ndim - 1];
    const int64_t width = columns->block * tiling->pattern.cell.size;
    const bool neighbours =
        steps_over(tiling->axes[tiling->row_axis].to_stride, columns->to_stride, columns->block);
    return neighbours && width < 8 * LINE ? width : ((width + LINE - 1) & -LINE) | LINE;
}

// Sets the rows and columns of a tile. A tile is kept small where its bytes are visited twice.
static void choose_blocks(sw_tiling *tiling, const sw_kernels *kernels, bool crosses, bool staged,
                          int64_t bytes, int64_t staging_size) {
    sw_axis *rows = &tiling->axes[tiling->row_axis], *columns = &tiling->axes[tiling->ndim - 1];
    const int64_t size = tiling->pattern.cell.size;
    const bool by_pieces = tiling->move == kernels->gather && tiling->pattern.cell.pieces > 1;
    if (!crosses) {
        const int64_t tile = staged || by_pieces ? SMALL_TILE : LARGE_TILE;
        columns->block = clamp(tile / size, columns->extent);
        rows->block = clamp(tile / (columns->block * size), rows->extent);
    } else if (tiling->move == kernels->shuffle) {
        rows->block = clamp(LINE, rows->extent);
        columns->block = clamp(SMALL_TILE / (rows->block * size), columns->extent);
    } else {
        // Several lines of each source row and of each result row, so that both are prefetched.
        const bool small = staged && bytes < SMALLEST_UNCACHED;
        rows->block = clamp((small ? 2 : 8) * LINE / size, rows->extent);
        columns->block =
            clamp((small ? SMALL_TILE : LARGE_TILE) / (rows->block * size), columns->extent);
    }
    if (!staged) return;
    columns->block = clamp(staging_size / 2 / size, columns->block);
    rows->block = clamp(staging_size / staging_pitch_of(tiling), rows->block);
}

void sw_tiling_prepare(sw_tiling *tiling, const sw_kernels *kernels, const sw_view *source,
                       const sw_view *destination, bool casts, int64_t staging_size) {
    const sw_view *leader = destination ? destination : source;
    const int64_t bytes = sw_view_nbytes(source), item = sw_itemsize(source->dtype),
                  to_item = sw_itemsize(leader->dtype);
    sort_axes(tiling, source, leader->strides);
    merge_axes(tiling);
    if (!tiling->ndim)
        tiling->axes[tiling->ndim++] =
            (sw_axis){.extent = 1, .from_stride = item, .to_stride = to_item};
    choose_cell(tiling, item, to_item);
    const bool crosses = choose_rows(tiling);
    tiling->move = choose_move(tiling, kernels, bytes);
    tiling->scatters =
        !destination || tiling->axes[tiling->ndim - 1].to_stride != tiling->cell_items * to_item;

    for (int i = 0; i < tiling->ndim; i++)
        tiling->axes[i].block = 1;
    const bool staged = (casts || tiling->scatters) && tiling->move != kernels->rows;
    choose_blocks(tiling, kernels, crosses, staged, bytes, staging_size);
    tiling->staging_pitch = staged ? staging_pitch_of(tiling) : 0;

    tiling->tiles = 1;
    for (int i = 0; i < tiling->ndim; i++) {
        sw_axis *axis = &tiling->axes[i];
        axis->tiles = axis->block == axis->extent ? 1 : (axis->extent - 1) / axis->block + 1;
        tiling->tiles *= axis->tiles;
    }
}
