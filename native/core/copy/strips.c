#include "strips.h"

#include <string.h>

#include "panel.h"

typedef struct {
    char moved[SW_LARGEST_STRIP], cast[SW_LARGEST_STRIP];
    int64_t row_offsets[SW_MOST_ROWS];
    int64_t column_offsets[2][SW_MOST_COLUMNS]; // of this panel and the next, in either order
    int64_t present;                            // which of them is this panel's
} workbench;

_Static_assert(sizeof(workbench) <= SW_SCRATCH, "a panel's lists and strips fit the scratch");

// Columns [begin, end), counted from a panel's first.
typedef struct {
    int64_t begin, end;
} column_range;

static int64_t bytes_to_line(const char *address) {
    return (int64_t)(-(uintptr_t)address & (SW_LINE - 1));
}

// A panel's columns, and those that it may borrow.
static int64_t reach_of(const sw_panel *panel, const sw_tile *tile) {
    return sw_clamp(tile->columns + panel->overlap, panel->columns.cells - tile->first_column);
}

// With an overlap, a row leaves its first partial line to the panel before, and completes its last.
// These are the columns that any row then needs.
static column_range needed_columns(const sw_panel *panel, const sw_tile *tile,
                                   const int64_t *offsets, int64_t to_size) {
    if (!panel->overlap) return (column_range){0, tile->columns};
    uintptr_t differences = 0;
    for (int64_t row = 1; row < tile->rows; row++)
        differences |= (uintptr_t)(offsets[row] ^ offsets[0]);
    if (differences % SW_LINE) return (column_range){0, reach_of(panel, tile)};
    const char *to = tile->to + offsets[0];
    const int64_t begin = tile->first_column ? bytes_to_line(to) / to_size : 0;
    const int64_t borrowed = (bytes_to_line(to + tile->columns * to_size) + to_size - 1) / to_size;
    const int64_t end = sw_clamp(tile->columns + borrowed, reach_of(panel, tile));
    return (column_range){begin < end ? begin : end, end};
}

static sw_prefetcher prefetcher_for(const sw_tiling *tiling, const sw_tile *tile,
                                    const int64_t *offsets, column_range like, int64_t work) {
    const int64_t span = (tile->rows - 1) * tiling->pattern.row_stride;
    const int64_t end = sw_clamp(like.end > tile->columns ? like.end : tile->columns,
                                 reach_of(&tiling->panel, tile));
    const int64_t begin = tile->first_column && like.begin < end ? like.begin : 0;
    return sw_prefetcher_for((uintptr_t)tile->from + (uintptr_t)(span < 0 ? span : 0),
                             offsets + begin, end - begin,
                             sw_magnitude(span) + tiling->pattern.cell.size, work);
}

// Rows that are neighbours in the destination leave as one run.
static void store_strip(const sw_tiles *self, const sw_tile *tile, const int64_t *offsets,
                        const char *from, int64_t rows, column_range held, sw_prefetcher *ahead) {
    const sw_tiling *tiling = &self->tiling;
    const int64_t size = tiling->axes[tiling->column_axis].to_stride, width = tile->columns * size;
    const int64_t skipped = held.begin * size, pitch = held.end * size - skipped;
    for (int64_t row = 0, end; row < rows; row = end) {
        char *to = tile->to + offsets[row];
        int64_t start = 0, stop = width;
        end = row + 1;
        if (tiling->panel.overlap) {
            start = tile->first_column ? bytes_to_line(to) : 0;
            stop = sw_clamp(width + bytes_to_line(to + width), skipped + pitch);
            if (start >= stop) continue;
        } else {
            for (; end < rows && offsets[end] == offsets[row] + stop; end++)
                stop += width;
        }
        const char *results = from + (row * pitch + start - skipped);
        if (tiling->streams)
            self->space.kernels->stream(to + start, results, stop - start, ahead);
        else
            memcpy(to, results, stop);
    }
}

// Returns this panel's column offsets, and leaves the next one's as the bench's present list.
static const int64_t *list_columns(workbench *bench, const sw_panel *panel, const sw_tile *this,
                                   const sw_tile *next, bool follows) {
    if (!follows) {
        bench->present = 0;
        sw_list_offsets(bench->column_offsets[0], &panel->columns, this->first_column,
                        reach_of(panel, this));
    }
    const int64_t *offsets = bench->column_offsets[bench->present];
    if (next->first_column != this->first_column) {
        bench->present ^= 1;
        sw_list_offsets(bench->column_offsets[bench->present], &panel->columns, next->first_column,
                        reach_of(panel, next));
    }
    return offsets;
}

bool sw_copy_panel(sw_tiles *self, const sw_tile *this, const sw_tile *next, bool follows) {
    sw_tiling *tiling = &self->tiling;
    const sw_panel *panel = &tiling->panel;
    workbench *bench = (workbench *)self->space.scratch;
    const int64_t size = tiling->pattern.cell.size,
                  to_size = tiling->axes[tiling->column_axis].to_stride;
    const int64_t *column_offsets = list_columns(bench, panel, this, next, follows);
    sw_list_offsets(bench->row_offsets, &panel->rows, this->first_row, this->rows);
    const column_range held = needed_columns(panel, this, bench->row_offsets, to_size);
    const int64_t columns = held.end - held.begin;
    if (!columns) return true;
    tiling->pattern.column_offsets = column_offsets + held.begin;

    sw_prefetcher ahead = {0};
    if (self->space.uncached)
        ahead = prefetcher_for(
            tiling, next, bench->column_offsets[bench->present], held,
            this->rows * (columns * size + (tiling->streams ? this->columns * to_size : 0)));
    for (int64_t row = 0; row < this->rows; row += panel->strip) {
        const int64_t rows = sw_clamp(this->rows - row, panel->strip);
        // A last strip that is too low for the vector kernels takes some rows of the one before.
        const int64_t again = rows * size < 16 && row ? 16 / size - rows : 0;
        self->space.kernels->strip(bench->moved, columns * size,
                                   this->from + (row - again) * tiling->pattern.row_stride,
                                   rows + again, columns, &tiling->pattern, &ahead);
        const char *results = bench->moved + again * columns * size;
        if (self->cast.steps) {
            if (!sw_tiles_cast(self, bench->cast, results, rows * columns * tiling->cell_items))
                return false;
            results = bench->cast;
        }
        store_strip(self, this, bench->row_offsets + row, results, rows, held, &ahead);
    }
    return true;
}
