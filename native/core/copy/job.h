// The one way into every engine: a list of copies, each between views on the host or any GPU.
#pragma once

#include "../cuda/streams.h"
#include "../file_reader.h"
#include "changes.h"

// Both views are validated and have one shape. The destination may have any strides and alignment,
// but overlaps neither itself nor any source; a check uses only its dtype and device. That dtype is
// real for a complex source only with SW_EXACT, and is the source's for a 4-bit one. Booleans are
// written as 0 or 1.
typedef struct {
    const sw_view *source, *destination;
    int64_t offset;   // bytes added to the destination's address: a batch's rows can share one view
    unsigned pending; // see changes.h
    // If the source lies in this file's mapping, the file is read in its place, except for the
    // pages that have been written to. May be NULL.
    const sw_file *file;
} sw_copy_item;

typedef enum {
    SW_COPY_WRITE,
    SW_COPY_CHECK, // finds each failure that can be foreseen, and writes nothing
} sw_copy_mode;

// An element, widened to int64, uint64, float64 or complex128.
typedef union {
    int64_t integer;
    uint64_t natural;
    double parts[2];
} sw_widened;

typedef struct {
    const sw_copy_item *items; // neighbours of one layout are planned once
    int64_t count;
    sw_copy_mode mode;
    bool checked;     // these items have just passed SW_COPY_CHECK, so no GPU is asked how it fared
    bool uncached;    // the destinations are not in the caches, and need not be left there
    int thread_limit; // 0 for every usable core
    const sw_stream *streams; // where each GPU's work is queued; the legacy stream if not listed
    int stream_count;
    bool (*interrupted)(void *); // polled by the calling thread, about every 50 ms. May be NULL.
    void *context;

    // After SW_JOB_OVERFLOW, the first item that failed, and an element that its destination cannot
    // hold. After SW_JOB_FAILED, the error, and the item to blame or -1.
    int64_t failed;
    sw_dtype offender_dtype;
    sw_widened offender;
    sw_error error;
} sw_job;

typedef enum {
    SW_JOB_DONE,
    SW_JOB_OVERFLOW,
    SW_JOB_NO_MEMORY,
    SW_JOB_INTERRUPTED,
    SW_JOB_FAILED,
} sw_job_status;

// On return, every host source has been read and every host destination written. Work on GPUs may
// still be queued on the job's streams, whatever the status. Unless that is SW_JOB_DONE, a write
// may have filled any part of the destinations.
sw_job_status sw_job_run(sw_job *job);

// Whether the job is sure to be over in microseconds: it is small, and needs no file and no GPU.
bool sw_job_is_brief(const sw_job *job);

static inline bool sw_on_host(const sw_view *view) {
    return view->device.device_type == SW_DL_CPU;
}

static inline bool sw_item_on_host(const sw_copy_item *item) {
    return sw_on_host(item->source) && sw_on_host(item->destination);
}
