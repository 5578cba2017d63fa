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

static bool copy_plain(sw_tiles *self, sw_tile this, const sw_tile *next) {
    const sw_tiling *tiling = &self->tiling;
    const int64_t pitch = tiling->axes[tiling->row_axis].to_stride,
                  step = tiling->axes[tiling->column_axis].to_stride;
    int64_t from_pitch = tiling->pattern.row_stride;
    sw_prefetcher ahead = {0};
    if (tiling->streams) {
        const sw_footprint *runs = &tiling->footprint;
        ahead = sw_prefetcher_for((uintptr_t)next->from, runs->offsets, runs->count, runs->length,
                                  this.rows * this.columns * step);
    }
    if (tiling->staging_pitch) {
        from_pitch = tiling->staging_pitch;
        tiling->move(self->space.scratch, from_pitch, this.from, this.rows, this.columns,
                     &tiling->pattern);
        this.from = self->space.scratch;
    } else if (!self->cast.steps && !tiling->scatters && !tiling->streams) {
        tiling->move(this.to, pitch, this.from, this.rows, this.columns, &tiling->pattern);
        return true;
    }
    if (from_pitch == this.columns * tiling->pattern.cell.size &&
        (!self->writes || pitch == this.columns * step)) {
        this.columns *= this.rows;
        this.rows = 1;
    }
    for (int64_t row = 0; row < this.rows; row++) {
        const char *from = this.from + row * from_pitch;
        if (!store_run(self, this.to + row * pitch, from, this.columns, &ahead)) return false;
    }
    return true;
}

static int64_t block_at(const sw_axis *axis, int64_t position) {
    return axis->extent - position < axis->block ? axis->extent - position : axis->block;
}

static sw_tile tile_at(const sw_tiling *tiling, char *to, const char *from,
                       const int64_t *position) {
    const sw_axis *axes = tiling->axes;
    int64_t from_offset = tiling->from_origin, to_offset = tiling->to_origin;
    for (int i = 0; i < tiling->ndim; i++) {
        from_offset += position[i] * axes[i].from_stride;
        to_offset += position[i] * axes[i].to_stride;
    }
    const int64_t row = position[tiling->row_axis], column = position[tiling->column_axis];
    return (sw_tile){to + to_offset,
                     from + from_offset,
                     block_at(&axes[tiling->row_axis], row),
                     block_at(&axes[tiling->column_axis], column),
                     row,
                     column};
}

bool sw_tiles_copy(sw_tiles *self, char *to, const char *from, int64_t begin, int64_t end) {
    const sw_tiling *tiling = &self->tiling;
    const sw_axis *axes = tiling->axes;
    if (begin >= end) return true;
    if (tiling->tiles == 1 && !tiling->panel.strip) {
        const sw_tile only = {.to = to + tiling->to_origin,
                              .from = from + tiling->from_origin,
                              .rows = axes[tiling->row_axis].extent,
                              .columns = axes[tiling->column_axis].extent};
        return copy_plain(self, only, &only);
    }
    int64_t position[SW_MAX_RANK + 1], rest = begin;
    for (int i = tiling->ndim; i--;) {
        position[i] = rest ? rest % axes[i].tiles * axes[i].block : 0;
        if (rest) rest /= axes[i].tiles;
    }
    sw_tile next = tile_at(tiling, to, from, position);
    for (int64_t number = begin; number < end; number++) {
        const sw_tile this = next;
        if (number + 1 < tiling->tiles) {
            for (int i = tiling->ndim - 1; (position[i] += axes[i].block) >= axes[i].extent; i--)
                position[i] = 0;
            next = tile_at(tiling, to, from, position);
        }
        if (!(tiling->panel.strip ? sw_copy_panel(self, &this, &next, number > begin)
                                  : copy_plain(self, this, &next)))
            return false;
    }
    return true;
}
