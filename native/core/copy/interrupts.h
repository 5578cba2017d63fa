// Asks a job's caller, now and then, whether to go on.
#pragma once

#include "../platform.h"
#include "job.h"

enum { SW_POLL_NANOSECONDS = 50000000 };

// Only for the thread that runs the job. `due` starts at 0, and is kept from call to call.
static inline bool sw_job_is_interrupted(const sw_job *job, int64_t *due) {
    if (!job->interrupted) return false;
    const int64_t now = sw_nanoseconds(), was_due = *due;
    if (now < was_due) return false;
    *due = now + SW_POLL_NANOSECONDS;
    return was_due && job->interrupted(job->context);
}
