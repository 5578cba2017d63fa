// The host's engine: from any views into any others, changing the elements on the way.
#pragma once

#include "job.h"

// Writes the items that are wholly on the host, or checks those whose sources are, on the threads
// that pay. Nothing has been written after SW_JOB_NO_MEMORY.
sw_job_status sw_host_run(sw_job *job);

// For tests: the same on so many threads, however small the job is.
sw_job_status sw_host_run_on(sw_job *job, int threads);

// Reports an overflow in an item, of which `element` is the source's bytes.
__attribute__((cold)) sw_job_status sw_report_overflow(sw_job *job, int64_t item,
                                                       const char *element);

// Whether every element of a boolean view is stored as 0 or 1.
bool sw_booleans_are_canonical(const sw_view *view);

// Writes a byte, 0 or 1, for each of `count` bits. Bit 0 is the lowest of the first byte.
void sw_unpack_bits(uint8_t *to, const uint8_t *bits, int64_t first, int64_t count);
