// Shares a job among threads. Its items are laid end to end, by their bytes, and a thread takes
// any stretch of that line: many small items, or some tiles of a large one.
#include "copy.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../memory.h"
#include "../platform.h"
#include "../pool.h"
#include "dispatch.h"
#include "from_file.h"
#include "interrupts.h"
#include "tiles.h"
#include "tiling.h"

enum {
    BYTES_PER_WOKEN_THREAD = 512 << 10, // less takes no longer than the waking
    BYTES_PER_THREAD = 96 << 10,        // that is awake; twice as much in the faster row-major case
    BYTES_PER_GRAIN = 64 << 10,
    LARGEST_GRAIN = 8 << 20, // so that an interruption is soon noticed
    GRAINS_PER_THREAD = 128,
    LONGEST_DIRECT = 1 << 10,     // a longer run may be worth streaming
    SMALLEST_UNCACHED = 16 << 20, // of results
};

// What one thread keeps from stretch to stretch.
typedef struct {
    _Alignas(64) int64_t item, start; // an item, and where it starts on the line
    const sw_copy_item *cast_for, *tiled_for;
    int64_t failed;
    bool is_unread; // that item failed for its file, and not for its values
    sw_tiles tiles;
    _Alignas(SW_LINE) char scratch[SW_SCRATCH];
    sw_file_copier file; // never touched by a job without files
} seat;

typedef struct {
    sw_job *job;
    int64_t bytes; // of work: for each item that needs any, the larger of its two sides
    bool strided, uncached, has_files;
    int page_map; // negative unless files are read in place of their mappings
    int threads;
    const sw_kernels *kernels;
    seat *seats;
    atomic_int_least64_t failed; // no later item is worth starting
    atomic_bool interrupted;
    int64_t poll_due;
} copier;

// A check needs nothing of the destination's device.
static bool is_ours(const sw_copy_item *item, sw_copy_mode mode) {
    return sw_on_host(item->source) && (mode == SW_COPY_CHECK || sw_on_host(item->destination));
}

static int64_t bytes_of(const sw_copy_item *item, sw_copy_mode mode) {
    const sw_dtype from = item->source->dtype, to = item->destination->dtype;
    if (!is_ours(item, mode)) return 0;
    if (mode == SW_COPY_CHECK && !sw_cast_can_fail(from, item->pending, to)) return 0;
    return item->source->count * sw_itemsize(sw_itemsize(from) > sw_itemsize(to) ? from : to);
}

static bool is_strided(const sw_copy_item *item) {
    return (item->source->traits | item->destination->traits) & SW_STRIDED;
}

// As padding is: one value, which needs no change, for a row-major destination.
static bool is_plain_fill(const sw_copy_item *item) {
    const sw_view *from = item->source, *to = item->destination;
    const int64_t size = sw_itemsize(to->dtype);
    return from->high - from->low == (uintptr_t)size && size <= 8 && from->dtype == to->dtype &&
           to->dtype != SW_BOOL && !(item->pending & ~SW_EXACT) && !(to->traits & SW_STRIDED);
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

static copier measure(sw_job *job) {
    int64_t bytes = 0, written = 0;
    bool strided = false, has_files = false;
    for (const sw_copy_item *item = job->items; item < job->items + job->count; item++) {
        if (!is_ours(item, job->mode)) continue;
        bytes += bytes_of(item, job->mode);
        written += sw_view_nbytes(item->destination);
        strided |= is_strided(item) && (job->count == 1 || !is_plain_fill(item));
        has_files |= item->file != NULL;
    }
    return (copier){.job = job,
                    .bytes = bytes,
                    .strided = strided,
                    .has_files = has_files,
                    .uncached = job->uncached || written >= SMALLEST_UNCACHED,
                    .kernels = sw_active_kernels(),
                    .failed = job->count};
}

static bool same_layout(const sw_view *a, const sw_view *b) {
    if (a == b) return true;
    if (a->dtype != b->dtype || a->ndim != b->ndim) return false;
    for (int axis = 0; axis < a->ndim; axis++) {
        if (a->shape[axis] != b->shape[axis] || a->strides[axis] != b->strides[axis]) return false;
    }
    return true;
}

static void plan_cast(const copier *self, seat *mine, const sw_copy_item *item) {
    const sw_copy_item *before = mine->cast_for;
    const sw_dtype from = item->source->dtype, to = item->destination->dtype;
    if (before && before->pending == item->pending && before->source->dtype == from &&
        before->destination->dtype == to)
        return;
    mine->cast_for = item;
    mine->tiled_for = NULL;
    sw_tiles *tiles = &mine->tiles;
    sw_cast_prepare(&tiles->cast, self->kernels, from, item->pending, to);
    tiles->screens =
        !tiles->writes && sw_screen_prepare(&tiles->screen, self->kernels, from, item->pending, to);
}

static void plan_tiles(seat *mine, const sw_copy_item *item) {
    const sw_copy_item *before = mine->tiled_for;
    mine->tiled_for = item;
    if (before && same_layout(before->source, item->source) &&
        same_layout(before->destination, item->destination))
        return;
    sw_tiles *tiles = &mine->tiles;
    sw_tiling_prepare(&tiles->tiling, &tiles->space, item->source,
                      tiles->writes ? item->destination : NULL, tiles->cast.steps);
}

static void fill(char *to, const sw_view *from) {
    const size_t size = (size_t)sw_itemsize(from->dtype), bytes = (size_t)sw_view_nbytes(from);
    char word[8];
    for (size_t at = 0; at < sizeof word; at++)
        word[at] = from->data[at & (size - 1)];
    for (size_t at = 0; at + sizeof word <= bytes; at += sizeof word)
        memcpy(to + at, word, sizeof word);
    for (size_t at = bytes & -sizeof word; at < bytes; at++)
        to[at] = word[at % sizeof word];
}

// Copies what falls to [begin, end) of the item's `bytes`.
static bool copy_part(const copier *self, seat *mine, const sw_copy_item *item, int64_t begin,
                      int64_t end, int64_t bytes) {
    char *to = item->destination->data + item->offset;
    plan_cast(self, mine, item);
    if (self->page_map >= 0 && sw_file_holds(item->file, item->source)) {
        mine->tiled_for = NULL;
        return sw_copy_from_file(&mine->file, &mine->tiles, item, begin, end, bytes);
    }
    if (mine->tiles.writes && !is_strided(item) &&
        bytes <= (self->uncached ? LONGEST_DIRECT : BYTES_PER_GRAIN))
        return end < bytes ||
               sw_tiles_cast(&mine->tiles, to, item->source->data, item->source->count);
    if (mine->tiles.writes && bytes <= BYTES_PER_GRAIN && is_plain_fill(item)) {
        if (end >= bytes) fill(to, item->source);
        return true;
    }
    plan_tiles(mine, item);
    const int64_t tiles = mine->tiles.tiling.tiles;
    return sw_tiles_copy(&mine->tiles, to, item->source->data, sw_share_of(begin, bytes, tiles),
                         sw_share_of(end, bytes, tiles));
}

static void copy_range(copier *self, seat *mine, int64_t begin, int64_t end) {
    const sw_job *job = self->job;
    if (begin < mine->start) mine->item = mine->start = 0;
    for (int64_t bytes; mine->start < end; mine->start += bytes, mine->item++) {
        if (mine->item >= atomic_load_explicit(&self->failed, memory_order_relaxed)) return;
        const sw_copy_item *item = &job->items[mine->item];
        bytes = bytes_of(item, job->mode);
        if (!bytes || mine->start + bytes <= begin) continue;

        if (!copy_part(self, mine, item, begin - mine->start, end - mine->start, bytes)) {
            mine->failed = mine->item;
            mine->is_unread = self->page_map >= 0 && mine->file.has_failed;
            if (mine->is_unread) mine->file.has_failed = false;
            int64_t first = self->failed;
            while (mine->item < first &&
                   !atomic_compare_exchange_weak(&self->failed, &first, mine->item)) {
            }
        }
        if (mine->start + bytes > end) return;
    }
}

// Seat 0 is the calling thread's.
static bool goes_on(copier *self, int number) {
    if (atomic_load_explicit(&self->interrupted, memory_order_relaxed)) return false;
    if (number || !sw_job_is_interrupted(self->job, &self->poll_due)) return true;
    self->interrupted = true;
    return false;
}

static void copy_stretch(void *context, int number, int64_t begin, int64_t end) {
    copier *self = context;
    for (int64_t stop; begin < end && goes_on(self, number); begin = stop) {
        stop = begin + sw_clamp(end - begin, LARGEST_GRAIN);
        copy_range(self, &self->seats[number], begin, stop);
    }
    if (self->uncached && self->kernels->stream) self->kernels->end_streaming();
}

sw_job_status sw_report_overflow(sw_job *job, int64_t item, const char *element) {
    const sw_copy_item *failed = &job->items[job->failed = item];
    const sw_dtype dtype = failed->source->dtype;
    const char kind = sw_dtypes[dtype].kind;
    job->offender_dtype = kind == 'c'   ? SW_COMPLEX128
                          : kind == 'f' ? SW_FLOAT64
                          : kind == 'i' ? SW_INT64
                                        : SW_UINT64;
    sw_cast widen;
    sw_cast_prepare(&widen, sw_active_kernels(), kind == 'b' ? SW_UINT8 : dtype,
                    failed->pending & SW_SOURCE_CHANGES, job->offender_dtype);
    sw_cast_run(&widen, (char *)&job->offender, element, 1);
    return SW_JOB_OVERFLOW;
}

typedef struct {
    copier *copier;
    volatile char *start;
} new_pages;

static void touch_pages(void *context, int number, int64_t begin, int64_t end) {
    const new_pages *pages = context;
    for (int64_t page = begin; page < end && goes_on(pages->copier, number); page++)
        pages->start[page * SW_HUGE_PAGE] = 0;
}

// A permutation's threads all write all over the destination. If its pages are new, each thread
// would clear the same one, and the clearing would flush the caches in the middle of a tile.
static void fault_in(copier *self, const sw_copy_item *item) {
    const sw_view *to = item->destination;
    const int64_t bytes = sw_view_nbytes(to);
    if (bytes < SMALLEST_UNCACHED || !is_strided(item) || !sw_item_on_host(item) ||
        to->high - to->low != (uintptr_t)bytes)
        return;
    sw_parallel_for(touch_pages, &(new_pages){self, (char *)to->low + item->offset},
                    (bytes - 1) / SW_HUGE_PAGE + 1, 1, self->threads);
}

static sw_job_status run(copier *self) {
    sw_job *job = self->job;
    for (seat *mine = self->seats; mine < self->seats + self->threads; mine++) {
        mine->item = mine->start = 0;
        mine->cast_for = NULL;
        mine->failed = job->count;
        mine->tiles.space =
            (sw_workspace){self->kernels, self->uncached, mine->scratch, SW_SCRATCH};
        mine->tiles.writes = job->mode == SW_COPY_WRITE;
        if (self->page_map < 0) continue;
        sw_file_reader_start(&mine->file.reader, self->page_map);
        mine->file.has_failed = false;
    }
    for (int64_t i = 0; self->uncached && job->mode == SW_COPY_WRITE && i < job->count; i++)
        fault_in(self, &job->items[i]);
    const int64_t grain =
        sw_clamp(self->bytes / (GRAINS_PER_THREAD * self->threads), LARGEST_GRAIN);
    sw_parallel_for(copy_stretch, self, self->bytes,
                    grain > BYTES_PER_GRAIN ? grain : BYTES_PER_GRAIN, self->threads);
    if (self->interrupted) return SW_JOB_INTERRUPTED;
    if (self->failed == job->count) return SW_JOB_DONE;
    const seat *finder = self->seats;
    while (finder->failed != self->failed)
        finder++;
    if (!finder->is_unread) return sw_report_overflow(job, finder->failed, finder->tiles.offender);
    job->failed = finder->failed;
    job->error = finder->file.reader.error;
    return SW_JOB_FAILED;
}

// The commonest job is one item for one thread, and row-major or small. If it fails, the long way
// round says why.
static bool copy_at_once(const copier *self) {
    const sw_copy_item *item = self->job->items;
    const bool strided = self->strided;
    if (self->job->count > 1 || self->threads > 1 || self->uncached || self->has_files ||
        self->job->mode != SW_COPY_WRITE || (strided && self->bytes > SW_SMALL_SCRATCH))
        return false;
    char *to = item->destination->data + item->offset;
    _Alignas(SW_LINE) char scratch[SW_SMALL_SCRATCH];
    sw_tiles tiles; // large, and set field by field
    tiles.space = (sw_workspace){self->kernels, false, scratch, sizeof scratch};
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

static sw_job_status run_seated(copier *self) {
    if (self->bytes == 0) return SW_JOB_DONE;
    seating *seats = atomic_exchange(&spare_seating, NULL);
    if (!seats || seats->count < self->threads) {
        free(seats);
        seats = sw_malloc(sizeof *seats + SW_LINE + self->threads * sizeof(seat));
        if (!seats) return SW_JOB_NO_MEMORY;
        seats->count = self->threads;
    }
    self->seats = (seat *)(seats->bytes + (-(uintptr_t)seats->bytes & (SW_LINE - 1)));
    self->page_map = self->has_files ? sw_open_page_map() : -1;
    const sw_job_status status = run(self);
    if (self->page_map >= 0) close(self->page_map);
    free(atomic_exchange(&spare_seating, seats));
    return status;
}

sw_job_status sw_host_run_on(sw_job *job, int threads) {
    copier self = measure(job);
    self.threads = threads;
    return self.bytes && copy_at_once(&self) ? SW_JOB_DONE : run_seated(&self);
}

sw_job_status sw_host_run(sw_job *job) {
    copier self = measure(job);
    self.threads = threads_for(self.bytes, self.strided, job->thread_limit);
    return self.bytes && copy_at_once(&self) ? SW_JOB_DONE : run_seated(&self);
}
