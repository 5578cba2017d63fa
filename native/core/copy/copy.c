// Runs a tiling: hands stretches of tiles to threads, and passes each tile through the cast.
#include "copy.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "../memory.h"
#include "../platform.h"
#include "../pool.h"
#include "cast.h"
#include "tiling.h"

enum {
    BYTES_PER_WOKEN_THREAD = 512 << 10, // less takes no longer than the waking
    BYTES_PER_THREAD = 96 << 10,        // that is awake; twice as much in the faster row-major case
    BYTES_PER_GRAIN = 64 << 10,
    STACK_STAGING = 8 << 10,
};

typedef struct {
    sw_copy_job *job;
    const sw_kernels *kernels;
    sw_tiling tiling;
    sw_cast cast;
    char *staging; // staging_size bytes for each seat
    int64_t staging_size;
    atomic_bool overflowed;
} copier;

int sw_copy_threads(int64_t bytes, bool strided, int limit) {
    int64_t threads = bytes / (strided ? BYTES_PER_THREAD : 2 * BYTES_PER_THREAD);
    if (threads < 2 || limit == 1) return 1;
    if (!sw_pool_is_in_demand()) threads = bytes / BYTES_PER_WOKEN_THREAD;
    if (threads < 2) return 1;
    sw_affinity affinity;
    sw_get_affinity(&affinity);
    if (threads > affinity.count) threads = affinity.count;
    if (threads > SW_MAX_THREADS) threads = SW_MAX_THREADS;
    return limit && threads > limit ? limit : (int)threads;
}

// Finds the element that failed among `count`, for the error message.
__attribute__((cold)) static void record_overflow(copier *self, const char *from, int64_t count) {
    if (atomic_exchange(&self->overflowed, true)) return;
    sw_copy_job *job = self->job;
    char ignored[16];
    for (; count > 1 && sw_cast_run(&self->cast, ignored, from, 1); count--)
        from += self->cast.from_size;

    const char kind = sw_dtypes[job->source->dtype].kind;
    job->offender_dtype = kind == 'c'   ? SW_COMPLEX128
                          : kind == 'f' ? SW_FLOAT64
                          : kind == 'i' ? SW_INT64
                                        : SW_UINT64;
    sw_cast widen;
    sw_cast_prepare(&widen, self->kernels, job->source->dtype, job->pending, job->offender_dtype);
    sw_cast_run(&widen, (char *)&job->offender, from, 1);
}

static void write_run(copier *self, char *to, const char *from, int64_t count) {
    if (!sw_cast_run(&self->cast, to, from, count)) record_overflow(self, from, count);
}

static void copy_tile(copier *self, char *staging, char *to, const char *from, int64_t rows,
                      int64_t columns) {
    const sw_tiling *tiling = &self->tiling;
    const int64_t pitch = tiling->axes[tiling->row_axis].to_stride * self->cast.to_size;
    int64_t from_pitch = tiling->pattern.row_stride, count = columns * tiling->cell_items;
    if (tiling->staging_pitch) {
        from_pitch = tiling->staging_pitch;
        tiling->move(staging, from_pitch, from, rows, columns, &tiling->pattern);
        from = staging;
    } else if (!self->cast.steps) {
        tiling->move(to, pitch, from, rows, columns, &tiling->pattern);
        return;
    }
    if (from_pitch == count * self->cast.from_size && pitch == count * self->cast.to_size) {
        count *= rows;
        rows = 1;
    }
    for (int64_t row = 0; row < rows; row++)
        write_run(self, to + row * pitch, from + row * from_pitch, count);
}

static int64_t block_at(const sw_axis *axis, int64_t position) {
    return axis->extent - position < axis->block ? axis->extent - position : axis->block;
}

static void copy_tiles(void *context, int seat, int64_t begin, int64_t end) {
    copier *self = context;
    const sw_axis *axes = self->tiling.axes;
    const int last = self->tiling.ndim - 1, row_axis = self->tiling.row_axis;
    char *staging = self->staging + seat * self->staging_size;

    int64_t position[SW_MAX_RANK + 1], rest = begin;
    for (int i = last; i >= 0; i--) {
        position[i] = rest ? rest % axes[i].tiles * axes[i].block : 0;
        if (rest) rest /= axes[i].tiles;
    }
    for (int64_t tile = begin;
         tile < end && !atomic_load_explicit(&self->overflowed, memory_order_relaxed); tile++) {
        int64_t from = 0, to = 0;
        for (int i = 0; i <= last; i++) {
            from += position[i] * axes[i].from_stride;
            to += position[i] * axes[i].to_stride;
        }
        copy_tile(self, staging, (char *)self->job->destination + to * self->cast.to_size,
                  self->job->source->data + from, block_at(&axes[row_axis], position[row_axis]),
                  block_at(&axes[last], position[last]));
        for (int i = last; i >= 0 && (position[i] += axes[i].block) >= axes[i].extent; i--)
            position[i] = 0;
    }
}

sw_copy_status sw_copy(sw_copy_job *job) {
    const sw_view *source = job->source;
    if (source->count == 0) return SW_COPY_DONE;

    copier self; // large, and set field by field
    self.job = job;
    self.kernels = sw_active_kernels();
    atomic_init(&self.overflowed, false);
    sw_cast_prepare(&self.cast, self.kernels, source->dtype, job->pending, job->dtype);
    if (job->threads == 1 && !(source->traits & SW_STRIDED)) {

        write_run(&self, job->destination, source->data, source->count);
        return self.overflowed ? SW_COPY_OVERFLOW : SW_COPY_DONE;
    }
    sw_tiling_prepare(&self.tiling, self.kernels, source, self.cast.steps > 0);

    _Alignas(64) char small[STACK_STAGING];
    sw_block large = {.data = small};
    self.staging_size =
        (self.tiling.staging_pitch * self.tiling.axes[self.tiling.row_axis].block + 63) & -64;
    if (self.staging_size * job->threads > STACK_STAGING &&
        !sw_block_allocate(&large, self.staging_size * job->threads, 64, false))
        return SW_COPY_NO_MEMORY;
    self.staging = large.data;

    const int64_t grain =
        job->threads == 1 ? 1 : BYTES_PER_GRAIN / (sw_view_nbytes(source) / self.tiling.tiles) + 1;
    sw_parallel_for(copy_tiles, &self, self.tiling.tiles, grain, job->threads);
    if (large.base) sw_block_free(&large);
    return self.overflowed ? SW_COPY_OVERFLOW : SW_COPY_DONE;
}
