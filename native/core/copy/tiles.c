#include "tiles.h"

#include "strips.h"

enum { CHUNK = 2 << 10 };

// Casts `cells` that lie side by side, for a destination where they do not, or for none.
static bool scatter_run(sw_tiles *self, char *to, const char *from, int64_t cells) {
    const sw_tiling *tiling = &self->tiling;
    const int64_t step = tiling->axes[tiling->ndim - 1].to_stride,
                  size = tiling->cell_items * self->cast.to_size;
    if (!self->cast.steps) {
        self->space.kernels->strided(to, step, from, size, cells, size);
        return true;
    }
    if (self->screens && sw_screen_passes(&self->screen, from, cells * tiling->cell_items))
        return true;
    _Alignas(64) char results[CHUNK];
    for (int64_t done = 0, most = CHUNK / size; done < cells; done += most) {
        const int64_t count = cells - done < most ? cells - done : most;
        if (!sw_tiles_cast(self, results, from + done * tiling->pattern.cell.size,
                           count * tiling->cell_items))
            return false;
        if (self->writes)
            self->space.kernels->strided(to + done * step, step, results, size, count, size);
    }
    return true;
}

// Casts a chunk at a time, each ending on a line of the destination, and streams it from the cache.
static bool stream_run(sw_tiles *self, char *to, const char *from, int64_t count,
                       sw_prefetcher *ahead) {
    const int64_t from_size = self->cast.from_size, size = self->cast.to_size;
    if (!self->cast.steps) {
        self->space.kernels->stream(to, from, count * size, ahead);
        return true;
    }
    _Alignas(SW_LINE) char results[CHUNK];
    for (int64_t part; count; count -= part, to += part * size, from += part * from_size) {
        part = (CHUNK - (int64_t)((uintptr_t)to % SW_LINE)) / size;
        if (part > count) part = count;
        if (!sw_tiles_cast(self, results, from, part)) return false;
        self->space.kernels->stream(to, results, part * size, ahead);
    }
    return true;
}

// Stores `cells` that lie side by side.
static bool store_run(sw_tiles *self, char *to, const char *from, int64_t cells,
                      sw_prefetcher *ahead) {
    const int64_t count = cells * self->tiling.cell_items;
    return self->tiling.scatters  ? scatter_run(self, to, from, cells)
           : self->tiling.streams ? stream_run(self, to, from, count, ahead)
                                  : sw_tiles_cast(self, to, from, count);
}

static bool copy_plain(sw_tiles *self, const sw_tile *this, const sw_tile *next) {
    const sw_tiling *tiling = &self->tiling;
    const int64_t pitch = tiling->axes[tiling->row_axis].to_stride,
                  step = tiling->axes[tiling->column_axis].to_stride;
    const char *from = this->from;
    int64_t from_pitch = tiling->pattern.row_stride, rows = this->rows, columns = this->columns;
    if (tiling->staging_pitch) {
        from_pitch = tiling->staging_pitch;
        tiling->move(self->space.scratch, from_pitch, from, rows, columns, &tiling->pattern);
        from = self->space.scratch;
    }
    if (from_pitch == columns * tiling->pattern.cell.size &&
        (!self->writes || pitch == columns * step)) {
        columns *= rows;
        rows = 1;
    }
    sw_prefetcher ahead; // only streaming uses it
    if (tiling->streams) {
        const sw_footprint *runs = &tiling->footprint;
        ahead = sw_prefetcher_for((uintptr_t)next->from, runs->offsets, runs->count, runs->length,
                                  rows * columns * step);
    }
    for (int64_t row = 0; row < rows; row++) {
        if (!store_run(self, this->to + row * pitch, from + row * from_pitch, columns, &ahead))
            return false;
    }
    return true;
}

// A walk over the tiles, the last axis fastest.
typedef struct {
    int64_t position[SW_MAX_RANK + 1];
    char *to;
    const char *from;
} walk;

static inline void start(walk *self, const sw_tiling *tiling, char *to, const char *from,
                         int64_t number) {
    self->to = to + tiling->to_origin;
    self->from = from + tiling->from_origin;
    for (int i = tiling->ndim; i--;) {
        const sw_axis *axis = &tiling->axes[i];
        self->position[i] = 0;
        if (!number) continue;
        self->position[i] = number % axis->tiles * axis->block;
        number /= axis->tiles;
        self->to += self->position[i] * axis->to_stride;
        self->from += self->position[i] * axis->from_stride;
    }
}

// The first tile follows the last.
static inline void advance(walk *self, const sw_tiling *tiling) {
    for (int i = tiling->ndim; i--;) {
        const sw_axis *axis = &tiling->axes[i];
        const bool wraps = self->position[i] + axis->block >= axis->extent;
        const int64_t steps = wraps ? -self->position[i] : axis->block;
        self->position[i] += steps;
        self->to += steps * axis->to_stride;
        self->from += steps * axis->from_stride;
        if (!wraps) return;
    }
}

static inline int64_t block_at(const walk *self, const sw_tiling *tiling, int axis) {
    const int64_t rest = tiling->axes[axis].extent - self->position[axis];
    return rest < tiling->axes[axis].block ? rest : tiling->axes[axis].block;
}

static inline sw_tile tile_at(const walk *self, const sw_tiling *tiling) {
    const int row = tiling->row_axis, column = tiling->column_axis;
    return (sw_tile){self->to,
                     self->from,
                     block_at(self, tiling, row),
                     block_at(self, tiling, column),
                     self->position[row],
                     self->position[column]};
}

bool sw_tiles_copy(sw_tiles *self, char *to, const char *from, int64_t begin, int64_t end) {
    const sw_tiling *tiling = &self->tiling;
    const bool only_moves =
        !tiling->panel.strip && !self->cast.steps && !tiling->scatters && !tiling->streams;
    const sw_axis *rows = &tiling->axes[tiling->row_axis];
    walk place; // large, and set field by field
    start(&place, tiling, to, from, begin);
    for (int64_t number = begin; number < end; number++) {
        const sw_tile this = tile_at(&place, tiling);
        advance(&place, tiling);
        if (only_moves) {
            tiling->move(this.to, rows->to_stride, this.from, this.rows, this.columns,
                         &tiling->pattern);
            continue;
        }
        const sw_tile next = tile_at(&place, tiling);
        if (!(tiling->panel.strip ? sw_copy_panel(self, &this, &next, number > begin)
                                  : copy_plain(self, &this, &next)))
            return false;
    }
    return true;
}
