// Deals a job out to the engines. Each takes its own items, and passes over the rest.
#include "../cuda/engine.h"
#include "cast.h"
#include "copy.h"
#include "job.h"

enum { LARGEST_BRIEF = 128 << 10, BYTES_PER_ITEM = 256 }; // what an item costs, however small

typedef struct {
    int32_t device_type;
    sw_job_status (*admit)(sw_job *); // refuses what cannot work, before any engine starts
    sw_job_status (*run)(sw_job *);
} engine;

// An item belongs to the engine of its side that is not on the host, if it has one.
static const engine engines[] = {
    {SW_DL_CPU, NULL, sw_host_run},
    {SW_DL_CUDA, sw_cuda_admit, sw_cuda_run},
};
enum { ENGINES = sizeof engines / sizeof *engines, HOST = 1 };

static unsigned engine_bit(const sw_view *view) {
    int i = 0;
    while (i < ENGINES && engines[i].device_type != view->device.device_type)
        i++;
    return 1u << i;
}

// Once an item has failed, every engine looks for an earlier one.
static sw_job_status run_engines(sw_job *job, unsigned needed) {
    sw_job rest = *job;
    sw_job_status outcome = SW_JOB_DONE;
    for (int i = 0; i < ENGINES; i++) {
        const sw_job_status status = needed >> i & 1 ? engines[i].run(&rest) : SW_JOB_DONE;
        if (status == SW_JOB_DONE) continue;
        outcome = status;
        if (status != SW_JOB_OVERFLOW) break;
        if (rest.mode == SW_COPY_WRITE) i = -1;
        rest.count = rest.failed;
        rest.mode = SW_COPY_CHECK;
    }
    rest.count = job->count;
    rest.mode = job->mode;
    *job = rest;
    return outcome;
}

// Each file is asked once for a row of its items.
static bool has_whole_files(sw_job *job) {
    const sw_file *asked = NULL;
    for (int64_t i = 0; i < job->count; i++) {
        const sw_copy_item *item = &job->items[i];
        const sw_file *file = item->file;
        if (file == asked || !sw_file_holds(file, item->source)) continue;
        if (sw_file_reaches(file, (uintptr_t)file->mapping + file->size, &job->error)) {
            asked = file;
        } else if (!sw_file_reaches(file, item->source->high, &job->error)) {
            job->failed = i;
            return false;
        }
    }
    return true;
}

sw_job_status sw_job_run(sw_job *job) {
    unsigned needed = 0;
    bool has_files = false;
    job->failed = -1;
    for (int64_t i = 0; i < job->count; i++) {
        const sw_copy_item *item = &job->items[i];
        const unsigned sides = engine_bit(item->source) | engine_bit(item->destination);
        if (sides >> ENGINES) {
            job->failed = i;
            sw_fail(&job->error, "only memory on the host or on a CUDA device can be copied");
            return SW_JOB_FAILED;
        }
        needed |= sides;
        has_files |= item->file != NULL;
    }
    if (has_files && !has_whole_files(job)) return SW_JOB_FAILED;
    if (needed == HOST) return sw_host_run(job);
    for (int i = 0; i < ENGINES; i++) {
        if (!(needed >> i & 1) || !engines[i].admit) continue;
        const sw_job_status status = engines[i].admit(job);
        if (status != SW_JOB_DONE) return status;
    }
    return run_engines(job, needed);
}

bool sw_job_is_brief(const sw_job *job) {
    int64_t room = LARGEST_BRIEF;
    for (const sw_copy_item *item = job->items; item < job->items + job->count; item++) {
        if (item->file || !sw_item_on_host(item)) return false;
        const sw_view *from = item->source, *to = item->destination;
        room -= BYTES_PER_ITEM;
        if (job->mode == SW_COPY_WRITE || sw_cast_can_fail(from->dtype, item->pending, to->dtype))
            room -= sw_view_nbytes(sw_itemsize(from->dtype) > sw_itemsize(to->dtype) ? from : to);
        if (room <= 0) return false;
    }
    return true;
}
