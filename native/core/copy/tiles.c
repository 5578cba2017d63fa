#include "tiles.h"

#include <string.h>

enum { CHUNK = 2 << 10 };

void sw_tiles_prepare(sw_tiles *tiles, const sw_kernels *kernels, const sw_view *source,
                      const sw_view *destination) {
    tiles->kernels = kernels;
    tiles->writes = destination != NULL;
    sw_tiling_prepare(&tiles->tiling, kernels, source, destination, tiles->cast.steps > 0,
                      tiles->staging_size);
    tiles->count = tiles->tiling.tiles;
}

__attribute__((cold)) static bool keep_offender(sw_tiles *self, const char *from, int64_t count) {
    char ignored[16];
    for (; count > 1 && sw_cast_run(&self->cast, ignored, from, 1); count--)
        from += self->cast.from_size;
    memcpy(self->offender, from, self->cast.from_size);
    return false;
}

static bool cast_run(sw_tiles *self, char *to, const char *from, int64_t count) {
    return sw_cast_run(&self->cast, to, from, count) || keep_offender(self, from, count);
}

// Casts `cells` that lie side by side, for a destination where they do not, or for none.
static bool scatter_run(sw_tiles *self, char *to, const char *from, int64_t cells) {
    const sw_tiling *tiling = &self->tiling;
    const int64_t step = tiling->axes[tiling->ndim - 1].to_stride,
                  size = tiling->cell_items * self->cast.to_size;
    if (!self->cast.steps) {
        self->kernels->strided(to, step, from, size, cells, size);
        return true;
    }
    _Alignas(64) char results[CHUNK];
    for (int64_t done = 0, most = CHUNK / size; done < cells; done += most) {
        const int64_t count = cells - done < most ? cells - done : most;
        if (!cast_run(self, results, from + done * tiling->pattern.cell.size,
                      count * tiling->cell_items))
            return false;
        if (self->writes)
            self->kernels->strided(to + done * step, step, results, size, count, size);
    }
    return true;
}

static bool copy_tile(sw_tiles *self, char *to, const char *from, int64_t rows, int64_t columns) {
    const sw_tiling *tiling = &self->tiling;
    const int64_t pitch = tiling->axes[tiling->row_axis].to_stride,
                  step = tiling->axes[tiling->ndim - 1].to_stride;
    int64_t from_pitch = tiling->pattern.row_stride;
    if (tiling->staging_pitch) {
        from_pitch = tiling->staging_pitch;
        tiling->move(self->staging, from_pitch, from, rows, columns, &tiling->pattern);
        from = self->staging;
    } else if (!self->cast.steps && !tiling->scatters) {
        tiling->move(to, pitch, from, rows, columns, &tiling->pattern);
        return true;
    }
    if (from_pitch == columns * tiling->pattern.cell.size &&
        (!self->writes || pitch == columns * step)) {
        columns *= rows;
        rows = 1;
    }
    for (int64_t row = 0; row < rows; row++, to += pitch, from += from_pitch) {
        if (!(tiling->scatters ? scatter_run(self, to, from, columns)
                               : cast_run(self, to, from, columns * tiling->cell_items)))
            return false;
    }
    return true;
}

static int64_t block_at(const sw_axis *axis, int64_t position) {
    return axis->extent - position < axis->block ? axis->extent - position : axis->block;
}

bool sw_tiles_copy(sw_tiles *self, char *to, const char *from, int64_t begin, int64_t end) {
    const sw_axis *axes = self->tiling.axes;
    const int last = self->tiling.ndim - 1, row_axis = self->tiling.row_axis;
    to += self->tiling.to_origin;
    from += self->tiling.from_origin;

    int64_t position[SW_MAX_RANK + 1], rest = begin;
    for (int i = last; i >= 0; i--) {
        position[i] = rest ? rest % axes[i].tiles * axes[i].block : 0;
        if (rest) rest /= axes[i].tiles;
    }
    for (int64_t tile = begin; tile < end; tile++) {
        int64_t from_offset = 0, to_offset = 0;
        for (int i = 0; i <= last; i++) {
            from_offset += position[i] * axes[i].from_stride;
            to_offset += position[i] * axes[i].to_stride;
        }
        if (!copy_tile(self, to + to_offset, from + from_offset,
                       block_at(&axes[row_axis], position[row_axis]),
                       block_at(&axes[last], position[last])))
            return false;
        for (int i = last; i >= 0 && (position[i] += axes[i].block) >= axes[i].extent; i--)
            position[i] = 0;
    }
    return true;
}
