// The copy engine: from any views into any others, changing the elements on the way.
#pragma once

#include "../view.h"
#include "cast.h"

// Both views are validated and have one shape. The destination may have any strides and alignment,
// but overlaps neither itself nor any source. Its dtype is never real for a complex source, and no
// other than the source's for a 4-bit one. Booleans are written as 0 or 1.
typedef struct {
    const sw_view *source, *destination;
    int64_t offset; // bytes added to the destination's address: a batch's rows can share one view
    unsigned pending;
} sw_copy_item;

typedef enum {
    SW_COPY_WRITE,
    SW_COPY_CHECK, // finds the overflow that writing would meet, and writes nothing
} sw_copy_mode;

typedef struct {
    const sw_copy_item *items; // neighbours of one layout are planned once
    int64_t count;
    sw_copy_mode mode;
    int64_t bytes; // of work: for each item that needs any, the larger of its two sides
    int threads;
    bool uncached; // the destinations are not in the caches, and there is no use in leaving them
                   // there

    // After SW_COPY_OVERFLOW: the first item that failed, and an element that its destination
    // cannot hold, widened to `offender_dtype`, which is int64, uint64, float64 or complex128.
    int64_t failed;
    sw_dtype offender_dtype;
    union {
        int64_t integer;
        uint64_t natural;
        double parts[2];
    } offender;
} sw_copy_job;

typedef enum { SW_COPY_DONE, SW_COPY_OVERFLOW, SW_COPY_NO_MEMORY } sw_copy_status;

// Sizes a job, and gives it the threads that pay, up to `thread_limit` (0 for every usable core).
void sw_copy_prepare(sw_copy_job *job, const sw_copy_item *items, int64_t count, sw_copy_mode mode,
                     int thread_limit);

// Nothing has been written after SW_COPY_NO_MEMORY. After an overflow, any part may have been.
sw_copy_status sw_copy(sw_copy_job *job);

// Whether every element of a boolean view is stored as 0 or 1.
bool sw_booleans_are_canonical(const sw_view *view);

// Writes a byte, 0 or 1, for each of `count` bits. Bit 0 is the lowest of the first byte.
void sw_unpack_bits(uint8_t *to, const uint8_t *bits, int64_t first, int64_t count);
