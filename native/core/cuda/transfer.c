// Items are cut into pieces, and pieces are gathered into batches that each fill a slot. The host
// works on one batch while the link carries those before it, or after it.
#include "transfer.h"

#include <stdlib.h>

#include "../copy/copy.h"
#include "../copy/interrupts.h"
#include "../memory.h"
#include "crossing.h"

enum {
    PARTS_PER_SLOT = 8,         // at least, so that little of a slot is left empty
    SLOTS_PER_JOB = 8,          // if the job is large enough, so that the host and the link overlap
    MOST_PIECES = 4096,         // of a batch
    BATCHES = 3,                // of a download: two on their way, and one being unpacked
    PINNED_AHEAD = 8,           // copies of pinned memory that may be on their way
    FREE_COPIES = 2,            // as cheap as one copy and a launch
    SMALLEST_ALONE = 256 << 10, // that pays for a copy of its own
    SMALLEST_UNCACHED = 16 << 20,
    PAUSE_NANOSECONDS = 100000,
};

typedef struct {
    int64_t item, part;
    size_t offset, size; // in the slot
    uintptr_t from, to;  // 0 on the host
    bool continues;      // it follows the piece before it, in the slot and on the GPUs
} piece;

typedef struct {
    piece *pieces;
    int64_t count, copies;
    size_t size;
    bool needs_kernels;
    char *slot;
    uint64_t number; // the slot's
} batch;

typedef struct {
    sw_job *job;
    sw_launcher *launchers[2]; // these two are by stage
    sw_ring *rings[2];
    size_t largest_part, largest_batch;
    int64_t most_pieces, most_axes, bytes;
    batch batches[BATCHES];
    int64_t sent, unpacked; // batches so far
    bool lends_memory;      // the GPU has been told to use the caller's own pinned memory
    int64_t poll_due;

    int64_t planned; // the item that `crossing` is for
    sw_crossing crossing;
    // The host's half of a batch.
    sw_copy_item *items;
    sw_view *views;
    int64_t *extents;
} transfer;

static const sw_crossing *plan(transfer *self, int64_t item) {
    if (item != self->planned)
        sw_crossing_plan(&self->crossing, &self->job->items[self->planned = item],
                         self->largest_part);
    return &self->crossing;
}

// Leaves in `box` the copy that one side makes of a piece, and says whether that side casts.
static bool stage_piece(transfer *self, sw_box *box, const piece *each, sw_stage stage,
                        uintptr_t slot) {
    const sw_crossing *crossing = plan(self, each->item);
    sw_box_part(box, &crossing->box, each->part);
    sw_crossing_stage(box, crossing, stage, slot + each->offset);
    return crossing->casts_first == (stage == SW_PACKING);
}

// The two sides

static sw_job_status work_on_host(transfer *self, const batch *work, sw_stage stage) {
    sw_job *job = self->job;
    for (int64_t i = 0; i < work->count; i++) {
        const sw_copy_item *item = &job->items[work->pieces[i].item];
        sw_view *from = &self->views[2 * i], *to = from + 1;
        sw_box box;
        const bool casts = stage_piece(self, &box, &work->pieces[i], stage, (uintptr_t)work->slot);
        from->device = to->device = (sw_dl_device){SW_DL_CPU, 0};
        from->dtype = (casts || stage == SW_PACKING ? item->source : item->destination)->dtype;
        to->dtype = casts ? item->destination->dtype : from->dtype;
        sw_box_describe(&box, from, to, self->extents + 3 * self->most_axes * i);
        self->items[i] = (sw_copy_item){from, to, 0, casts ? item->pending : 0, item->file};
    }
    sw_job half = {self->items, work->count, .thread_limit = job->thread_limit,
                   .uncached = self->bytes >= SMALLEST_UNCACHED ||
                               (stage == SW_UNPACKING && job->uncached)};
    const sw_job_status status = sw_host_run(&half);
    if (status == SW_JOB_OVERFLOW || status == SW_JOB_FAILED) {
        job->failed = work->pieces[half.failed].item;
        job->offender_dtype = half.offender_dtype, job->offender = half.offender;
        job->error = half.error;
    }
    return status;
}

static bool work_on_gpu(transfer *self, const batch *work, sw_stage stage, uintptr_t buffer) {
    sw_launcher *launcher = self->launchers[stage];
    for (const piece *each = work->pieces; each < work->pieces + work->count; each++) {
        const sw_copy_item *item = &self->job->items[each->item];
        sw_box box;
        const sw_kernel_layout values =
            stage_piece(self, &box, each, stage, buffer)
                ? sw_layout_of_cast(item->source->dtype, item->pending, item->destination->dtype)
                : sw_layout_of_move(self->crossing.link_size);
        if (!sw_launcher_add(launcher, &box, &values, each->item)) return false;
    }
    return sw_launcher_flush(launcher);
}

// The link

static sw_stream link_stream(const transfer *self) {
    return self->launchers[self->launchers[SW_UNPACKING] != NULL]->stream;
}

static bool copy(transfer *self, uintptr_t to, uintptr_t from, size_t size) {
    const int from_device = self->launchers[!self->launchers[SW_PACKING]]->stream.device;
    return sw_stream_copy(link_stream(self), to, from, from_device, size, &self->job->error);
}

static bool copy_pieces(transfer *self, const batch *work) {
    const piece *end = work->pieces + work->count;
    for (const piece *first = work->pieces, *last = first; first < end; first = ++last) {
        while (last + 1 < end && last[1].continues)
            last++;
        const uintptr_t packed = (uintptr_t)work->slot + first->offset;
        if (!copy(self, first->to ? first->to : packed, first->from ? first->from : packed,
                  last->offset + last->size - first->offset))
            return false;
    }
    return true;
}

// A few long runs go straight to their places. Anything else crosses in one copy, and a kernel on
// each GPU gathers or scatters it.
static bool cross(transfer *self, const batch *work) {
    sw_error *error = &self->job->error;
    const sw_launcher *from = self->launchers[SW_PACKING], *to = self->launchers[SW_UNPACKING];
    const bool is_staged =
        work->needs_kernels || work->copies > FREE_COPIES + (int64_t)(work->size / SMALLEST_ALONE);
    uintptr_t ends[2] = {(uintptr_t)work->slot, (uintptr_t)work->slot};
    for (sw_stage stage = 0; is_staged && stage < 2; stage++) {
        if (self->rings[stage] && !sw_ring_device_buffer(self->rings[stage], &ends[stage], error))
            return false;
    }
    if (is_staged && from && !work_on_gpu(self, work, SW_PACKING, ends[SW_PACKING])) return false;
    if (from && to && !sw_stream_order(from->stream, to->stream, error)) return false;
    const bool copied = is_staged ? copy(self, ends[SW_UNPACKING], ends[SW_PACKING], work->size)
                                  : copy_pieces(self, work);
    // Whatever happened, the source's stream must not go on before the link has read from it.
    if (from && to && !sw_stream_order(to->stream, from->stream, error)) {
        sw_stream_finish(to->stream, &(sw_error){0});
        return false;
    }
    return copied &&
           (!is_staged || !to || work_on_gpu(self, work, SW_UNPACKING, ends[SW_UNPACKING]));
}

// Unpacks downloads, until at most `left` are on their way.
static sw_job_status unpack(transfer *self, int64_t left) {
    sw_job_status status = SW_JOB_DONE;
    while (status == SW_JOB_DONE && !self->launchers[SW_UNPACKING] &&
           self->sent - self->unpacked > left) {
        const batch *work = &self->batches[self->unpacked++ % BATCHES];
        if (!sw_ring_wait(self->rings[SW_PACKING], work->number, &self->job->error))
            return SW_JOB_FAILED;
        status = work_on_host(self, work, SW_UNPACKING);
    }
    return status;
}

static sw_job_status send(transfer *self) {
    batch *work = &self->batches[self->sent % BATCHES];
    if (!work->count) return SW_JOB_DONE;
    if (sw_job_is_interrupted(self->job, &self->poll_due)) return SW_JOB_INTERRUPTED;
    sw_error *error = &self->job->error;
    const bool uploads = !self->launchers[SW_PACKING], downloads = !self->launchers[SW_UNPACKING];
    sw_ring *ring = uploads || downloads ? self->rings[uploads] : NULL;
    if (ring && !sw_ring_open(ring, work->size, &work->slot, error)) return SW_JOB_FAILED;
    sw_job_status status = uploads ? work_on_host(self, work, SW_PACKING) : SW_JOB_DONE;
    if (status != SW_JOB_DONE) return status;
    if (!cross(self, work) || (ring && !sw_ring_close(ring, &work->number, error)))
        return SW_JOB_FAILED;
    self->sent++;
    status = unpack(self, BATCHES - 1);
    work = &self->batches[self->sent % BATCHES];
    *work = (batch){.pieces = work->pieces};
    return status;
}

// Batches

static sw_job_status add_piece(transfer *self, int64_t item, int64_t part) {
    const sw_crossing *crossing = plan(self, item);
    sw_box box;
    sw_box_part(&box, &crossing->box, part);
    piece new = {item, part, .size = sw_box_count(&box, crossing->repeats) * crossing->link_size,
                 .from = self->launchers[SW_PACKING] ? box.from : 0,
                 .to = self->launchers[SW_UNPACKING] ? box.to : 0};
    bool is_plain = true;
    for (sw_stage stage = 0; stage < 2; stage++)
        is_plain &= !self->launchers[stage] ||
                    sw_crossing_is_plain(&box, crossing, &self->job->items[item], stage);

    batch *work = &self->batches[self->sent % BATCHES];
    const size_t aligned = (work->size + SW_PACK - 1) & -(size_t)SW_PACK;
    if (work->count == self->most_pieces || aligned + new.size > self->largest_batch) {
        const sw_job_status status = send(self);
        return status == SW_JOB_DONE ? add_piece(self, item, part) : status;
    }
    const piece *last = work->count ? &work->pieces[work->count - 1] : NULL;
    new.continues = last && is_plain && (!new.from || new.from == last->from + last->size) &&
                    (!new.to || new.to == last->to + last->size);
    new.offset = new.continues ? work->size : aligned;
    work->size = new.offset + new.size;
    work->copies += !new.continues;
    work->needs_kernels |= !is_plain;
    work->pieces[work->count++] = new;
    return SW_JOB_DONE;
}

// Items of one class go together, so that a batch seldom needs more than one kernel.
typedef enum { PLAIN, SMALL, REPACKED, PERMUTED, CLASSES } item_class;

static bool is_plain(transfer *self, int64_t item, sw_stage stage) {
    const sw_crossing *crossing = plan(self, item);
    return sw_crossing_is_plain(&crossing->box, crossing, &self->job->items[item], stage);
}

static item_class class_of(transfer *self, int64_t item) {
    if (sw_view_nbytes(self->job->items[item].destination) < SMALLEST_ALONE) return SMALL;
    if ((!self->launchers[SW_PACKING] || is_plain(self, item, SW_PACKING)) &&
        (!self->launchers[SW_UNPACKING] || is_plain(self, item, SW_UNPACKING)))
        return PLAIN;
    sw_box box;
    sw_box_of(&box, &self->job->items[item], SW_COPY_WRITE);
    return sw_densest_axis(box.axes, box.ndim) == box.ndim - 1 ? REPACKED : PERMUTED;
}

// Only a few copies are queued at a time, so that an interruption need not wait for the rest.
static sw_job_status copy_pinned(transfer *self, uintptr_t to, uintptr_t from, size_t size) {
    sw_ring *ring = self->rings[self->rings[SW_UNPACKING] != NULL];
    sw_error *error = &self->job->error;
    self->lends_memory = true;
    for (size_t part; size; to += part, from += part, size -= part) {
        if (sw_job_is_interrupted(self->job, &self->poll_due)) return SW_JOB_INTERRUPTED;
        part = sw_clamp(size, sw_ring_slot_size(SW_RING_DATA));
        uint64_t number;
        if (!copy(self, to, from, part) || !sw_ring_close(ring, &number, error) ||
            (number >= PINNED_AHEAD && !sw_ring_wait(ring, number - PINNED_AHEAD, error)))
            return SW_JOB_FAILED;
    }
    return SW_JOB_DONE;
}

static sw_job_status add_item(transfer *self, int64_t index, item_class class) {
    const sw_copy_item *item = &self->job->items[index];
    const sw_crossing *crossing = plan(self, index);
    const bool uploads = !self->launchers[SW_PACKING], downloads = !self->launchers[SW_UNPACKING];
    const size_t size = sw_view_nbytes(item->source);
    if (class == PLAIN && (uploads || downloads) && !crossing->repeats &&
        is_plain(self, index, uploads ? SW_PACKING : SW_UNPACKING) &&
        sw_cuda_is_pinned(uploads ? crossing->box.from : crossing->box.to, size))
        return copy_pinned(self, crossing->box.to, crossing->box.from, size);
    sw_job_status status = SW_JOB_DONE;
    for (int64_t part = 0, parts = crossing->parts; status == SW_JOB_DONE && part < parts; part++)
        status = add_piece(self, index, part);
    return status;
}

static bool takes(const transfer *self, const sw_copy_item *item) {
    const sw_launcher *from = self->launchers[SW_PACKING], *to = self->launchers[SW_UNPACKING];
    return item->source->count &&
           sw_place_of(item->source) == (from ? from->stream.device : SW_HOST) &&
           sw_place_of(item->destination) == (to ? to->stream.device : SW_HOST) &&
           !sw_item_is_fill(item);
}

static sw_job_status run(transfer *self, int64_t first) {
    const sw_job *job = self->job;
    sw_job_status status = SW_JOB_DONE;
    for (item_class class = 0; class < CLASSES; class++) {
        for (int64_t i = first; status == SW_JOB_DONE && i < job->count; i++) {
            if (takes(self, &job->items[i]) && class_of(self, i) == class)
                status = add_item(self, i, class);
        }
        // Kernels would have to scatter the long runs too.
        if (status == SW_JOB_DONE && class == PLAIN) status = send(self);
    }
    if (status == SW_JOB_DONE) status = send(self);
    return status == SW_JOB_DONE ? unpack(self, 0) : status;
}

// Setting up

// Sizes the batches, and returns the one allocation that their lists lie in.
static void *make_batches(transfer *self, int64_t first) {
    const size_t slot = sw_ring_slot_size(SW_RING_DATA);
    self->largest_part = slot / PARTS_PER_SLOT;
    int64_t items = 0;
    self->most_axes = 1;
    for (const sw_copy_item *item = self->job->items + first;
         item < self->job->items + self->job->count; item++) {
        if (!takes(self, item)) continue;
        items++;
        self->bytes +=
            sw_view_nbytes(sw_crossing_casts_first(item) ? item->destination : item->source);
        if (item->source->ndim > self->most_axes) self->most_axes = item->source->ndim;
    }
    self->largest_batch =
        self->largest_part + sw_clamp(self->bytes / SLOTS_PER_JOB, slot - self->largest_part);
    const int64_t count = self->most_pieces =
        sw_clamp(items + 4 * self->bytes / self->largest_part, MOST_PIECES);
    piece *pieces =
        sw_malloc(count * (BATCHES * sizeof(piece) + sizeof(sw_copy_item) + 2 * sizeof(sw_view) +
                           3 * self->most_axes * sizeof(int64_t)));
    if (!pieces) return NULL;
    for (int i = 0; i < BATCHES; i++)
        self->batches[i] = (batch){.pieces = pieces + i * count};
    self->items = (sw_copy_item *)(pieces + BATCHES * count);
    self->views = (sw_view *)(self->items + count);
    self->extents = (int64_t *)(self->views + 2 * count);
    return pieces;
}

// The lower device's comes first, so that two threads never wait for each other's.
static sw_job_status borrow_rings(transfer *self) {
    sw_launcher **ends = self->launchers;
    const int first = ends[0] && ends[1] && ends[1]->stream.device < ends[0]->stream.device;
    for (int turn = 0; turn < 2; turn++) {
        const int stage = first ^ turn;
        while (ends[stage]) {
            if (!sw_ring_borrow(&self->rings[stage], SW_RING_DATA, ends[stage]->stream,
                                &self->job->error))
                return SW_JOB_FAILED;
            if (self->rings[stage]) break;
            if (sw_job_is_interrupted(self->job, &self->poll_due)) return SW_JOB_INTERRUPTED;
            sw_sleep(PAUSE_NANOSECONDS);
        }
    }
    return SW_JOB_DONE;
}

sw_job_status sw_transfer(sw_job *job, int64_t first, sw_launcher *from, sw_launcher *to) {
    transfer self = {job, {from, to}, .planned = -1};
    void *lists = make_batches(&self, first);
    sw_job_status status = lists ? borrow_rings(&self) : SW_JOB_NO_MEMORY;
    if (status == SW_JOB_DONE) status = run(&self, first);
    sw_error error;
    if (self.lends_memory && !sw_stream_finish(link_stream(&self), &error) && status == SW_JOB_DONE)
        status = SW_JOB_FAILED, job->error = error;
    sw_ring_return(self.rings[SW_PACKING]);
    sw_ring_return(self.rings[SW_UNPACKING]);
    free(lists);
    return status;
}
