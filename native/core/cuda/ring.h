// Pinned memory that lasts, dealt out in slots. A slot is reused once the GPU is done with it.
#pragma once

#include "streams.h"

typedef enum {
    SW_RING_DATA,   // large, so a device has few of them
    SW_RING_TABLES, // small, for what the kernels are told and what they report
} sw_ring_kind;

typedef struct sw_ring sw_ring;

// Lends a ring for work on one stream, which is not being captured. Leaves NULL if the device has
// all the rings that it may have, and each is lent.
bool sw_ring_borrow(sw_ring **ring, sw_ring_kind kind, sw_stream stream, sw_error *error);

// Whatever has been queued may go on using the ring's memory. `ring` may be NULL.
void sw_ring_return(sw_ring *ring);

// The largest slot. A new slot never overlaps the two before it.
size_t sw_ring_slot_size(sw_ring_kind kind);

// Opens a slot, and blocks until the GPU has let go of its bytes.
bool sw_ring_open(sw_ring *ring, size_t size, char **slot, sw_error *error);

// The open slot is in use until the stream has done what is now queued. `number` may be NULL.
bool sw_ring_close(sw_ring *ring, uint64_t *number, sw_error *error);

// Blocks until the slot of that number, and every earlier one, is no longer in use.
bool sw_ring_wait(sw_ring *ring, uint64_t number, sw_error *error);

// The ring's memory on the GPU, as large as a slot. Only the stream's order keeps its uses apart.
bool sw_ring_device_buffer(sw_ring *ring, uintptr_t *buffer, sw_error *error);

// For tests, while no ring is lent: frees every ring, and sets the slots' sizes; 0 for the usual.
void sw_rings_reset(size_t data_slot, size_t table_slot);
