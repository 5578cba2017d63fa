// The engine for the items of a job that have a side on a GPU.
#pragma once

#include "../copy/job.h"

// Finds what can be foreseen without reading values, and queues nothing on the job's streams.
sw_job_status sw_cuda_admit(sw_job *job);

// Only after the job has been admitted. A check leaves sources on the host to the host's engine. A
// write may report an overflow that is not the first.
sw_job_status sw_cuda_run(sw_job *job);
