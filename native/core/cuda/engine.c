#include "engine.h"

sw_job_status sw_cuda_admit(sw_job *job) {
    sw_fail_as(&job->error, SW_ERROR_CUDA_DRIVER, "this build has no kernels for CUDA");
    return SW_JOB_FAILED;
}

sw_job_status sw_cuda_run(sw_job *job) {
    return sw_cuda_admit(job);
}
