#include "ring.h"

#include <stdlib.h>

#include "../memory.h"
#include "../platform.h"

enum {
    DATA_SLOT = 16 << 20,
    TABLE_SLOT = 256 << 10,
    LARGEST_SLOTS = 4,   // that a ring has room for
    MOST_SLOTS = 64,     // in use at once, which is how far the host may run ahead
    MOST_DATA_RINGS = 2, // of one device
    SLOT_ALIGNMENT = 256,
};

typedef struct {
    size_t start, end;
    sw_cu_event event;
    bool uses_buffer;
} slot;

struct sw_ring {
    sw_ring *next;
    sw_ring_kind kind;
    sw_cu_context context;
    bool is_lent;

    sw_stream stream;
    char *pinned;     // both are allocated at first need
    uintptr_t buffer; // on the device
    bool has_buffer;  // the stream follows the buffer's last user
    bool is_open;
    slot open, slots[MOST_SLOTS];
    uint64_t closed, passed; // slots so far
};

static size_t slot_sizes[] = {DATA_SLOT, TABLE_SLOT};
static sw_ring *rings;
// No child needs this after a fork, since it cannot use the driver.
static pthread_mutex_t rings_lock = PTHREAD_MUTEX_INITIALIZER;

size_t sw_ring_slot_size(sw_ring_kind kind) {
    return slot_sizes[kind];
}

bool sw_ring_borrow(sw_ring **found, sw_ring_kind kind, sw_stream stream, sw_error *error) {
    sw_cu_context context;
    if (!sw_cuda_context(stream.device, &context, error)) return false;
    pthread_mutex_lock(&rings_lock);
    int lent = 0;
    sw_ring *ring = rings;
    for (; ring; ring = ring->next) {
        if (ring->context != context || ring->kind != kind) continue;
        if (!ring->is_lent) break;
        lent++;
    }
    const bool must_wait = !ring && kind == SW_RING_DATA && lent == MOST_DATA_RINGS;
    if (!ring && !must_wait && (ring = sw_malloc(sizeof *ring))) {
        *ring = (sw_ring){.next = rings, .kind = kind, .context = context};
        rings = ring;
    }
    if (ring) ring->is_lent = true, ring->stream = stream, ring->has_buffer = false;
    pthread_mutex_unlock(&rings_lock);
    *found = ring;
    return ring || must_wait || sw_fail_for_memory(error);
}

// The newest comes first, since it seldom leaves another to wait for.
bool sw_ring_wait(sw_ring *ring, uint64_t number, sw_error *error) {
    for (uint64_t each = number + 1; each-- > ring->passed;) {
        const sw_cu_event event = ring->slots[each % MOST_SLOTS].event;
        if (sw_cuda.cuEventQuery(event) != SW_CUDA_SUCCESS &&
            !sw_event_finish(ring->stream.device, event, error))
            return false;
    }
    for (; ring->passed <= number; ring->passed++)
        sw_cuda_return_event(ring->stream.device, ring->slots[ring->passed % MOST_SLOTS].event);
    return true;
}

bool sw_ring_open(sw_ring *ring, size_t size, char **bytes, sw_error *error) {
    const size_t capacity = LARGEST_SLOTS * slot_sizes[ring->kind];
    if (!ring->pinned && !sw_cuda_pin(ring->stream.device, capacity, &ring->pinned, error))
        return false;
    size = (size + SLOT_ALIGNMENT - 1) & -(size_t)SLOT_ALIGNMENT;
    const size_t start = ring->open.end + size <= capacity ? ring->open.end : 0;
    for (uint64_t number = ring->closed; number-- > ring->passed;) {
        const slot *used = &ring->slots[number % MOST_SLOTS];
        const bool overlaps = used->start < start + size && start < used->end;
        if (overlaps && !sw_ring_wait(ring, number, error)) return false;
    }
    ring->open.start = start, ring->open.end = start + size;
    ring->is_open = true;
    *bytes = ring->pinned + start;
    return true;
}

bool sw_ring_close(sw_ring *ring, uint64_t *number, sw_error *error) {
    if (ring->closed - ring->passed == MOST_SLOTS && !sw_ring_wait(ring, ring->passed, error))
        return false;
    if (!sw_stream_record(ring->stream, &ring->open.event, error)) return false;
    ring->open.uses_buffer = ring->has_buffer;
    if (number) *number = ring->closed;
    ring->slots[ring->closed++ % MOST_SLOTS] = ring->open;
    ring->open.start = ring->open.end;
    ring->is_open = false;
    return true;
}

bool sw_ring_device_buffer(sw_ring *ring, uintptr_t *buffer, sw_error *error) {
    if (!ring->buffer &&
        !sw_cuda_allocate(ring->stream.device, slot_sizes[ring->kind], &ring->buffer, error))
        return false;
    for (uint64_t number = ring->closed; !ring->has_buffer && number-- > ring->passed;) {
        const slot *used = &ring->slots[number % MOST_SLOTS];
        if (!used->uses_buffer) continue;
        if (!sw_stream_wait(ring->stream, used->event, error)) return false;
        break;
    }
    ring->has_buffer = ring->is_open = true;
    *buffer = ring->buffer;
    return true;
}

void sw_ring_return(sw_ring *ring) {
    if (!ring) return;
    sw_error ignored;
    const bool is_safe = !ring->is_open || sw_ring_close(ring, NULL, &ignored) ||
                         sw_stream_finish(ring->stream, &ignored);
    // With no way to learn when the GPU is done, the memory is left to it.
    if (!is_safe) ring->pinned = NULL, ring->buffer = 0;
    ring->is_open = false;
    pthread_mutex_lock(&rings_lock);
    ring->is_lent = false;
    pthread_mutex_unlock(&rings_lock);
}

void sw_rings_reset(size_t data_slot, size_t table_slot) {
    for (sw_ring *ring; (ring = rings); free(ring)) {
        rings = ring->next;
        sw_error ignored;
        if (!ring->closed || sw_ring_wait(ring, ring->closed - 1, &ignored))
            sw_cuda_free(ring->stream.device, ring->pinned, ring->buffer);
    }
    slot_sizes[SW_RING_DATA] = data_slot ? data_slot : DATA_SLOT;
    slot_sizes[SW_RING_TABLES] = table_slot ? table_slot : TABLE_SLOT;
}
