// Shares a job among threads. Its items are laid end to end, by their bytes, and a thread takes
// any stretch of that line: many small items, or some tiles of a large one.
#include "copy.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "../memory.h"
#include "../platform.h"
#include "../pool.h"
#include "dispatch.h"
#include "tiles.h"
#include "tiling.h"

enum {
    BYTES_PER_WOKEN_THREAD = 512 << 10, // less takes no longer than the waking
    BYTES_PER_THREAD = 96 << 10,        // that is awake; twice as much in the faster row-major case
    BYTES_PER_GRAIN = 64 << 10,
    GRAINS_PER_THREAD = 128,
    SMALLEST_UNCACHED = 16 << 20, // of results
};

// What one thread keeps from stretch to stretch.
typedef struct {
    _Alignas(64) int64_t item, start; // an item, and where it starts on the line
    const sw_copy_item *planned;
    int64_t failed;
    sw_tiles tiles;
    _Alignas(SW_LINE) char scratch[SW_SCRATCH];
} seat;

typedef struct {
    sw_copy_job *job;
    const sw_kernels *kernels;
    seat *seats;
    atomic_int_least64_t failed; // no later item is worth starting
} copier;

static int64_t bytes_of(const sw_copy_item *item, sw_copy_mode mode) {
    const sw_dtype from = item->source->dtype, to = item->destination->dtype;
    if (mode == SW_COPY_CHECK && !sw_cast_can_fail(from, to)) return 0;
    return item->source->count * sw_itemsize(sw_itemsize(from) > sw_itemsize(to) ? from : to);
}

static bool is_strided(const sw_copy_item *item) {
    return (item->source->traits | item->destination->traits) & SW_STRIDED;
}

static int threads_for(int64_t bytes, bool strided, int limit) {
    int64_t threads = bytes / (strided ? BYTES_PER_THREAD : 2 * BYTES_PER_THREAD);
    if (threads < 2 || limit == 1) return 1;
    const bool in_demand = sw_pool_is_in_demand();
    if (!in_demand) threads = bytes / BYTES_PER_WOKEN_THREAD;
    if (threads < 2) return 1;
    const int cores = sw_pool_cores(in_demand);
    if (threads > cores) threads = cores;
    if (threads > SW_MAX_THREADS) threads = SW_MAX_THREADS;
    return limit && threads > limit ? limit : (int)threads;
}

void sw_copy_prepare(sw_copy_job *job, const sw_copy_item *items, int64_t count, sw_copy_mode mode,
                     int thread_limit) {
    int64_t bytes = 0, written = 0;
    bool strided = false;
    for (int64_t i = 0; i < count; i++) {
        bytes += bytes_of(&items[i], mode);
        written += sw_view_nbytes(items[i].destination);
        strided |= is_strided(&items[i]);
    }
    *job = (sw_copy_job){.items = items,
                         .count = count,
                         .mode = mode,
                         .bytes = bytes,
                         .uncached = written >= SMALLEST_UNCACHED,
                         .threads = threads_for(bytes, strided, thread_limit)};
}

static bool same_layout(const sw_view *a, const sw_view *b) {
    if (a == b) return true;
    if (a->dtype != b->dtype || a->ndim != b->ndim) return false;
    for (int axis = 0; axis < a->ndim; axis++) {
        if (a->shape[axis] != b->shape[axis] || a->strides[axis] != b->strides[axis]) return false;
    }
    return true;
}

static void plan(const copier *self, seat *mine, const sw_copy_item *item) {
    const sw_copy_item *before = mine->planned;
    mine->planned = item;
    if (before && before->pending == item->pending && same_layout(before->source, item->source) &&
        same_layout(before->destination, item->destination))
        return;
    sw_tiles *tiles = &mine->tiles;
    sw_cast_prepare(&tiles->cast, self->kernels, item->source->dtype, item->pending,
                    item->destination->dtype);
    tiles->screens = !tiles->writes && !item->pending &&
                     sw_screen_prepare(&tiles->screen, self->kernels, item->source->dtype,
                                       item->destination->dtype);
    sw_tiling_prepare(&tiles->tiling, &tiles->space, item->source,
                      tiles->writes ? item->destination : NULL, tiles->cast.steps);
}

// The tile that `byte` of an item's `bytes` falls to.
static int64_t tile_at(int64_t byte, int64_t bytes, int64_t tiles) {
    return byte <= 0       ? 0
           : byte >= bytes ? tiles
                           : (int64_t)((unsigned __int128)byte * tiles / (uint64_t)bytes);
}

static void copy_range(copier *self, seat *mine, int64_t begin, int64_t end) {
    const sw_copy_job *job = self->job;
    if (begin < mine->start) mine->item = mine->start = 0;
    for (int64_t bytes; mine->start < end; mine->start += bytes, mine->item++) {
        if (mine->item >= atomic_load_explicit(&self->failed, memory_order_relaxed)) return;
        const sw_copy_item *item = &job->items[mine->item];
        bytes = bytes_of(item, job->mode);
        if (!bytes || mine->start + bytes <= begin) continue;

        plan(self, mine, item);
        const int64_t tiles = mine->tiles.tiling.tiles;
        if (!sw_tiles_copy(&mine->tiles, item->destination->data + item->offset, item->source->data,
                           tile_at(begin - mine->start, bytes, tiles),
                           tile_at(end - mine->start, bytes, tiles))) {
            mine->failed = mine->item;
            int64_t first = self->failed;
            while (mine->item < first &&
                   !atomic_compare_exchange_weak(&self->failed, &first, mine->item)) {
            }
        }
        if (mine->start + bytes > end) return;
    }
}

static void copy_stretch(void *context, int number, int64_t begin, int64_t end) {
    copier *self = context;
    copy_range(self, &self->seats[number], begin, end);
    if (self->job->uncached && self->kernels->stream) self->kernels->end_streaming();
}

__attribute__((cold)) static void name_offender(const copier *self) {
    sw_copy_job *job = self->job;
    const sw_copy_item *item = &job->items[job->failed = self->failed];
    const seat *finder = self->seats;
    while (finder->failed != job->failed)
        finder++;

    const char kind = sw_dtypes[item->source->dtype].kind;
    job->offender_dtype = kind == 'c'   ? SW_COMPLEX128
                          : kind == 'f' ? SW_FLOAT64
                          : kind == 'i' ? SW_INT64
                                        : SW_UINT64;
    sw_cast widen;
    sw_cast_prepare(&widen, self->kernels, item->source->dtype, item->pending, job->offender_dtype);
    sw_cast_run(&widen, (char *)&job->offender, finder->tiles.offender, 1);
}

static void touch_pages(void *start, int number, int64_t begin, int64_t end) {
    (void)number;
    for (int64_t page = begin; page < end; page++)
        ((volatile char *)start)[page * SW_HUGE_PAGE] = 0;
}

// A permutation's threads all write all over the destination. If its pages are new, each thread
// would clear the same one, and the clearing would flush the caches in the middle of a tile.
static void fault_in(const sw_copy_job *job, const sw_copy_item *item) {
    const sw_view *to = item->destination;
    const int64_t bytes = sw_view_nbytes(to);
    if (bytes < SMALLEST_UNCACHED || !is_strided(item) || to->high - to->low != (uintptr_t)bytes)
        return;
    sw_parallel_for(touch_pages, (char *)to->low + item->offset, (bytes - 1) / SW_HUGE_PAGE + 1, 1,
                    job->threads);
}

static sw_copy_status run(sw_copy_job *job, seat *seats) {
    copier self = {job, sw_active_kernels(), seats, job->count};
    for (int i = 0; i < job->threads; i++) {
        seats[i].item = seats[i].start = 0;
        seats[i].planned = NULL;
        seats[i].failed = job->count;
        seats[i].tiles.space =
            (sw_workspace){self.kernels, job->uncached, seats[i].scratch, SW_SCRATCH};
        seats[i].tiles.writes = job->mode == SW_COPY_WRITE;
    }
    for (int64_t i = 0; job->uncached && job->mode == SW_COPY_WRITE && i < job->count; i++)
        fault_in(job, &job->items[i]);
    const int64_t grain = job->bytes / (GRAINS_PER_THREAD * job->threads);
    sw_parallel_for(copy_stretch, &self, job->bytes,
                    grain > BYTES_PER_GRAIN ? grain : BYTES_PER_GRAIN, job->threads);
    if (self.failed == job->count) return SW_COPY_DONE;
    name_offender(&self);
    return SW_COPY_OVERFLOW;
}

// The commonest job is one item for one thread, and row-major or small. If it fails, the long way
// round says why.
static bool copy_at_once(const sw_copy_job *job) {
    const sw_copy_item *item = job->items;
    const bool strided = is_strided(item);
    if (job->count > 1 || job->threads > 1 || job->uncached || job->mode != SW_COPY_WRITE ||
        (strided && job->bytes > SW_SMALL_SCRATCH))
        return false;
    char *to = item->destination->data + item->offset;
    _Alignas(SW_LINE) char scratch[SW_SMALL_SCRATCH];
    sw_tiles tiles; // large, and set field by field
    tiles.space = (sw_workspace){sw_active_kernels(), false, scratch, sizeof scratch};
    tiles.writes = true;
    tiles.screens = false;
    sw_cast_prepare(&tiles.cast, tiles.space.kernels, item->source->dtype, item->pending,
                    item->destination->dtype);
    if (!strided) return sw_cast_run(&tiles.cast, to, item->source->data, item->source->count);
    sw_tiling_prepare(&tiles.tiling, &tiles.space, item->source, item->destination,
                      tiles.cast.steps);
    return sw_tiles_copy(&tiles, to, item->source->data, 0, tiles.tiling.tiles);
}

// The last job's seats are kept for the next. Freed beside each result, they would make malloc
// shrink and regrow its heap in every turn of a loop.
typedef struct {
    int count;
    char bytes[]; // hold the seats, from the first line on
} seating;

static _Atomic(seating *) spare_seating;

sw_copy_status sw_copy(sw_copy_job *job) {
    if (job->bytes == 0 || copy_at_once(job)) return SW_COPY_DONE;
    seating *seats = atomic_exchange(&spare_seating, NULL);
    if (!seats || seats->count < job->threads) {
        free(seats);
        seats = sw_malloc(sizeof *seats + SW_LINE + job->threads * sizeof(seat));
        if (!seats) return SW_COPY_NO_MEMORY;
        seats->count = job->threads;
    }
    const sw_copy_status status =
        run(job, (seat *)(seats->bytes + (-(uintptr_t)seats->bytes & (SW_LINE - 1))));
    free(atomic_exchange(&spare_seating, seats));
    return status;
}
