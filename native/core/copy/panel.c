#include "panel.h"

enum {
    PANEL_SIZE = 64 << 10, // this panel and the next fit the second-level cache
    STRIP_SIZE = 8 << 10,
    LARGEST_CELL = 2 << 10, // a longer one is a run in itself
    LINES_PER_ROW = 8,      // at least, so that a borrowed line is a small part of the work
    LONG_ROW = 1 << 10,
    LONG_AXIS = 64,
    CRAMPED_TILE = 512,
};

typedef struct {
    const sw_axis *axes;
    int ndim;
    uint64_t taken;
} axis_pool;

static void add(sw_axis_group *group, axis_pool *pool, int axis, bool is_row) {
    const sw_axis *added = &pool->axes[axis];
    group->extents[group->count] = added->extent;
    group->strides[group->count++] = is_row ? added->to_stride : added->from_stride;
    group->cells *= added->extent;
    pool->taken |= 1ull << axis;
}

// The free axis that continues a group whose cells are `step` bytes apart, or -1.
static int next_axis(const sw_axis_group *group, const axis_pool *pool, int64_t step, bool is_row) {
    for (int axis = pool->ndim; group->count < SW_MOST_GROUPED && axis--;) {
        const int64_t stride = is_row ? pool->axes[axis].from_stride : pool->axes[axis].to_stride;
        if (!(pool->taken >> axis & 1) && sw_steps_over(stride, step, group->cells)) return axis;
    }
    return -1;
}

// The shorter group grows first. Short columns cost more than short rows, since a line that is
// partly read stays in the cache for the rest, and one that is partly written cannot be streamed.
static void grow(sw_panel *panel, axis_pool *pool, int64_t row_step, int64_t column_step) {
    sw_axis_group *rows = &panel->rows, *columns = &panel->columns;
    for (;;) {
        const int row = next_axis(rows, pool, row_step, true),
                  column = next_axis(columns, pool, column_step, false);
        if (row < 0 && column < 0) return;
        if (row < 0 || (column >= 0 &&
                        (columns->cells <= rows->cells || columns->cells * column_step < LONG_ROW)))
            add(columns, pool, column, false);
        else
            add(rows, pool, row, true);
    }
}

// Too thin for the vector kernels, or like an image's channels, which tiles of two axes move with
// no list of offsets.
static bool is_too_thin(const sw_panel *panel, int64_t size) {
    const sw_axis_group *rows = &panel->rows, *columns = &panel->columns;
    const int64_t height = rows->cells * size, width = columns->cells * size;
    if (height < 16 || (width < 32 && columns->cells <= 4)) return true;
    if ((width < 16 || (width < 32 && columns->cells < 8)) && rows->extents[0] >= LONG_AXIS)
        return true;
    return height < SW_LINE && rows->count == 1 && columns->extents[0] >= LONG_AXIS &&
           sw_magnitude(columns->strides[0]) <= SW_LINE;
}

// Cuts `cells` into even blocks of about `wanted`, each a multiple of `unit`.
static int64_t block_of(int64_t cells, int64_t wanted, int64_t unit) {
    const int64_t blocks = sw_clamp((cells + wanted / 2) / wanted, cells);
    return sw_clamp(((cells - 1) / blocks / unit + 1) * unit, cells);
}

// A panel is about square, unless one of its sides is short.
static void choose_blocks(sw_panel *panel, sw_axis *rows, sw_axis *columns, int64_t size,
                          int64_t to_size, bool streams) {
    const int64_t widest = size > to_size ? size : to_size, cells = PANEL_SIZE / size;
    const int64_t height = sw_clamp((SW_LINE - 1) / size + 1, rows->extent),
                  line = (SW_LINE - 1) / to_size + 1;
    int64_t wanted = 4;
    while (wanted * wanted < cells)
        wanted *= 2;
    if (wanted < LINES_PER_ROW * line) wanted = LINES_PER_ROW * line;
    if (wanted < cells / rows->extent) wanted = cells / rows->extent;
    // The limits leave room for a block that is half as large again, and for its overlap.
    wanted = sw_clamp(wanted, SW_MOST_COLUMNS / 2);
    wanted = sw_clamp(wanted, SW_LARGEST_STRIP / 2 / (height * widest));
    columns->block = block_of(columns->extent, wanted, line);
    panel->overlap = streams && columns->block < columns->extent && to_size <= SW_LINE ? line : 0;
    panel->strip =
        height *
        sw_clamp(STRIP_SIZE / (height * (columns->block + panel->overlap) * widest), SW_MOST_ROWS);
    rows->block =
        block_of(rows->extent, sw_clamp(cells / columns->block, SW_MOST_ROWS / 2), height);
}

// Leaves the axes that no group has taken, in the source's order.
static int keep_outer_axes(sw_axis *axes, const axis_pool *pool) {
    int count = 0;
    for (int i = 0; i < pool->ndim; i++) {
        if (pool->taken >> i & 1) continue;
        const sw_axis axis = axes[i];
        int slot = count++;
        for (; slot && sw_magnitude(axes[slot - 1].from_stride) < sw_magnitude(axis.from_stride);
             slot--)
            axes[slot] = axes[slot - 1];
        axes[slot] = axis;
    }
    return count;
}

bool sw_panel_prepare(sw_tiling *tiling, const sw_workspace *space, int64_t item, int64_t to_item) {
    sw_axis *axes = tiling->axes;
    int ndim = tiling->ndim;
    if (ndim < 2 || axes[ndim - 1].to_stride != to_item) return false;
    const int64_t cell_items = axes[ndim - 1].from_stride == item ? axes[--ndim].extent : 1;
    const int64_t size = cell_items * item, to_size = cell_items * to_item;
    const int densest = sw_densest_axis(axes, ndim);
    const int64_t row_stride = axes[densest].from_stride;
    if (size > LARGEST_CELL || to_size > LARGEST_CELL || densest == ndim - 1 ||
        sw_magnitude(row_stride) > size + SW_LINE || axes[ndim - 1].to_stride != to_size)
        return false;

    // In the caches, staging pays only where two axes alone make too small a tile.
    const int64_t height = axes[densest].extent * size, width = axes[ndim - 1].extent * size;
    const bool cramped =
        size <= 16 && (height < 16 || width < 32 || height * axes[ndim - 1].extent < CRAMPED_TILE);
    if (!space->uncached && !cramped) return false;

    sw_panel *panel = &tiling->panel;
    panel->rows.count = panel->columns.count = 0;
    panel->rows.cells = panel->columns.cells = 1;
    axis_pool pool = {axes, ndim, 0};
    add(&panel->rows, &pool, densest, true);
    add(&panel->columns, &pool, ndim - 1, false);
    grow(panel, &pool, row_stride, to_size);
    if (is_too_thin(panel, size)) return false;

    ndim = keep_outer_axes(axes, &pool);
    sw_axis *columns = &axes[tiling->column_axis = ndim],
            *rows = &axes[tiling->row_axis = ndim + 1];
    *columns = (sw_axis){.extent = panel->columns.cells, .to_stride = to_size};
    *rows = (sw_axis){.extent = panel->rows.cells, .from_stride = row_stride};
    tiling->streams = space->uncached && space->kernels->stream;
    choose_blocks(panel, rows, columns, size, to_size, tiling->streams);
    tiling->ndim = ndim + 2;
    tiling->cell_items = cell_items;
    tiling->pattern.cell = (sw_cell){size, 1, size, 0};
    tiling->pattern.row_stride = row_stride;
    return true;
}

void sw_list_offsets(int64_t *offsets, const sw_axis_group *group, int64_t first, int64_t count) {
    int64_t position[SW_MOST_GROUPED], offset = 0;
    for (int i = 0; i < group->count; first /= group->extents[i++]) {
        position[i] = first % group->extents[i];
        offset += position[i] * group->strides[i];
    }
    for (const int64_t step = group->strides[0];;) {
        const int64_t run = sw_clamp(group->extents[0] - position[0], count);
        for (int64_t i = 0; i < run; i++)
            *offsets++ = offset + i * step;
        if (!(count -= run)) return;
        int i = 0;
        do {
            offset -= position[i] * group->strides[i];
            position[i++] = 0;
        } while (position[i] + 1 == group->extents[i]);
        position[i]++;
        offset += group->strides[i];
    }
}
