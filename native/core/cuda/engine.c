#include "engine.h"

#include <stdlib.h>
#include <string.h>

#include "../copy/cast.h"
#include "../copy/copy.h"
#include "../copy/dispatch.h"
#include "../memory.h"
#include "crossing.h"
#include "module.h"
#include "transfer.h"

typedef struct {
    sw_launcher launcher;
    sw_report report;
    bool has_uploaded, has_downloaded, has_sent[SW_MAX_DEVICES]; // the transfers that are made
} gpu;

// One job's GPUs, by their numbers.
typedef struct {
    sw_job *job;
    int count; // above the highest that is used
    gpu *gpus[SW_MAX_DEVICES];
} engine;

static bool can_fail(const sw_copy_item *item) {
    return sw_cast_can_fail(item->source->dtype, item->pending, item->destination->dtype);
}

static sw_kernel_layout values_of(const sw_copy_item *item) {
    return sw_layout_of_cast(item->source->dtype, item->pending, item->destination->dtype);
}

static sw_launcher *launcher_of(const engine *self, const sw_view *view) {
    return sw_on_host(view) ? NULL : &self->gpus[view->device.device_id]->launcher;
}

// Setting up

static sw_stream stream_of(const sw_job *job, int device) {
    for (int i = 0; i < job->stream_count; i++) {
        if (job->streams[i].device == device) return job->streams[i];
    }
    return (sw_stream){device, SW_LEGACY_STREAM};
}

static bool add_gpu(engine *self, const sw_view *view) {
    const int device = view->device.device_id;
    if (sw_on_host(view) || (device >= 0 && device < self->count && self->gpus[device]))
        return true;
    sw_job *job = self->job;
    sw_launcher launcher = {stream_of(job, device),
                            .flags = job->mode == SW_COPY_WRITE ? SW_STORE : 0,
                            .error = &job->error};
    sw_stream_state state;
    if (!sw_stream_ask(launcher.stream, &state, &job->error)) return false;
    if (state == SW_STREAM_BARRED)
        return sw_fail_as(&job->error, SW_ERROR_GRAPH_CAPTURE,
                          "the default stream cannot be used while another captures a graph");
    launcher.is_capturing = state == SW_STREAM_CAPTURING;
    if (!sw_cuda_load_kernels(device, launcher.functions, &job->error)) return false;
    if (!(self->gpus[device] = sw_malloc(sizeof(gpu)))) return sw_fail_for_memory(&job->error);
    *self->gpus[device] = (gpu){.launcher = launcher};
    if (device >= self->count) self->count = device + 1;
    return true;
}

// A replay runs without the host, which could neither refill the ring nor raise an error.
static bool admit_item(engine *self, const sw_copy_item *item) {
    sw_job *job = self->job;
    if (!add_gpu(self, item->source) || !add_gpu(self, item->destination)) return false;
    const sw_launcher *from = launcher_of(self, item->source),
                      *to = launcher_of(self, item->destination);
    if (!(from && from->is_capturing) && !(to && to->is_capturing)) return true;
    if (from != to && !sw_item_is_fill(item))
        return sw_fail_as(&job->error, SW_ERROR_GRAPH_CAPTURE,
                          "a copy between devices cannot be made while a graph is captured");
    return !from || job->checked || !can_fail(item) ||
           sw_fail_as(&job->error, SW_ERROR_GRAPH_CAPTURE,
                      "a cast from %s to %s must be checked, which cannot be done while a graph is "
                      "captured",
                      sw_dtypes[item->source->dtype].name,
                      sw_dtypes[item->destination->dtype].name);
}

static bool is_ours(const sw_copy_item *item) {
    return item->source->count && !sw_item_on_host(item);
}

static sw_job_status admit(engine *self) {
    sw_job *job = self->job;
    for (int64_t i = 0; i < job->count; i++) {
        if (!is_ours(&job->items[i]) || admit_item(self, &job->items[i])) continue;
        job->failed = i;
        return SW_JOB_FAILED;
    }
    return SW_JOB_DONE;
}

// Running

static sw_job_status add_fill(engine *self, int64_t index) {
    sw_job *job = self->job;
    const sw_copy_item *item = &job->items[index];
    char element[SW_PACK];
    sw_cast cast;
    sw_cast_prepare(&cast, sw_active_kernels(), item->source->dtype, item->pending,
                    item->destination->dtype);
    if (!sw_cast_run(&cast, element, item->source->data, 1))
        return sw_report_overflow(job, index, item->source->data);
    const sw_kernel_layout values = sw_layout_of_fill(element, cast.to_size);
    sw_box box;
    sw_box_of(&box, item, SW_COPY_WRITE);
    box.from = 0;
    return sw_launcher_add(launcher_of(self, item->destination), &box, &values, index)
               ? SW_JOB_DONE
               : SW_JOB_FAILED;
}

// A check's results go nowhere, but the planner looks for runs on both sides.
static void box_for_check(sw_box *box, const sw_copy_item *item) {
    sw_box_of(box, item, SW_COPY_CHECK);
    box->to = 0;
    int64_t stride = sw_itemsize(item->destination->dtype);
    for (int i = box->ndim; i--; stride *= box->axes[i].extent)
        box->axes[i].to_stride = stride;
}

// Whether this is the first item that goes between its two devices.
static bool starts_transfer(engine *self, const sw_copy_item *item) {
    const int from = sw_place_of(item->source), to = sw_place_of(item->destination);
    bool *is_made = from == SW_HOST ? &self->gpus[to]->has_uploaded
                    : to == SW_HOST ? &self->gpus[from]->has_downloaded
                                    : &self->gpus[from]->has_sent[to];
    const bool was_made = *is_made;
    *is_made = true;
    return !was_made;
}

static sw_job_status add_item(engine *self, int64_t index) {
    sw_job *job = self->job;
    const sw_copy_item *item = &job->items[index];
    sw_launcher *from = launcher_of(self, item->source), *to = launcher_of(self, item->destination);
    sw_box box;
    if (job->mode == SW_COPY_CHECK) {
        if (!from || !can_fail(item)) return SW_JOB_DONE;
        box_for_check(&box, item);
    } else if (sw_item_is_fill(item)) {
        return add_fill(self, index);
    } else if (from != to) {
        return starts_transfer(self, item) ? sw_transfer(job, index, from, to) : SW_JOB_DONE;
    } else {
        sw_box_of(&box, item, SW_COPY_WRITE);
    }
    const sw_kernel_layout values = values_of(item);
    return sw_launcher_add(from, &box, &values, index) ? SW_JOB_DONE : SW_JOB_FAILED;
}

// Reads the item again, for the address of an element that does not fit.
static sw_job_status find_offender(engine *self, int64_t index) {
    const sw_copy_item *item = &self->job->items[index];
    sw_launcher *launcher = launcher_of(self, item->source);
    launcher->flags = SW_LOCATE;
    sw_box box;
    sw_box_of(&box, item, SW_COPY_CHECK);
    const sw_kernel_layout values = values_of(item);
    sw_report report;
    uint64_t address;
    char element[SW_PACK];
    if (!sw_launcher_add(launcher, &box, &values, index) || !sw_launcher_ask(launcher, &report) ||
        !sw_launcher_wait(launcher, report, &address))
        return SW_JOB_FAILED;
    if (address == SW_NO_FAILURE)
        address = (uintptr_t)item->source->data; // it has been written to meanwhile
    if (!sw_launcher_fetch(launcher, element, address, sw_itemsize(item->source->dtype)))
        return SW_JOB_FAILED;
    return sw_report_overflow(self->job, index, element);
}

// Every GPU is at work before the host waits for any.
static sw_job_status finish(engine *self) {
    for (gpu **each = self->gpus; each < self->gpus + self->count; each++) {
        if (*each && !sw_launcher_ask(&(*each)->launcher, &(*each)->report)) return SW_JOB_FAILED;
    }
    uint64_t first = SW_NO_FAILURE, failure;
    for (gpu **each = self->gpus; each < self->gpus + self->count; each++) {
        if (!*each) continue;
        if (!sw_launcher_wait(&(*each)->launcher, (*each)->report, &failure)) return SW_JOB_FAILED;
        if (failure < first) first = failure;
    }
    return first == SW_NO_FAILURE ? SW_JOB_DONE : find_offender(self, (int64_t)first);
}

static bool is_cast_on_gpu(const sw_job *job, const sw_copy_item *item) {
    return !sw_on_host(item->source) &&
           (job->mode == SW_COPY_CHECK || !sw_on_host(item->destination) ||
            sw_crossing_casts_first(item));
}

static sw_job_status add_items(engine *self) {
    for (int64_t i = 0; i < self->job->count; i++) {
        const sw_job_status status =
            is_ours(&self->job->items[i]) ? add_item(self, i) : SW_JOB_DONE;
        if (status != SW_JOB_DONE) return status;
    }
    return finish(self);
}

static bool on_each_stream(engine *self, bool (*call)(sw_stream, sw_error *), sw_error *error) {
    bool succeeded = true;
    for (gpu **each = self->gpus; each < self->gpus + self->count; each++)
        succeeded &= !*each || call((*each)->launcher.stream, error);
    return succeeded;
}

static sw_job_status run(engine *self) {
    sw_job *job = self->job;
    for (const sw_copy_item *item = job->items; item < job->items + job->count; item++) {
        if (!is_ours(item)) continue;
        if (!add_gpu(self, item->source) || !add_gpu(self, item->destination)) return SW_JOB_FAILED;
        if (!job->checked && is_cast_on_gpu(job, item) && can_fail(item))
            launcher_of(self, item->source)->is_asked = true;
    }
    if (!on_each_stream(self, sw_stream_follow_caller, &job->error)) return SW_JOB_FAILED;
    const sw_job_status status = add_items(self);
    return on_each_stream(self, sw_stream_lead_caller, &job->error) ? status : SW_JOB_FAILED;
}

// Allocating and waiting would otherwise break a capture on any other stream.
static sw_job_status with_engine(sw_job *job, sw_job_status (*work)(engine *)) {
    sw_cu_enum mode = SW_CU_STREAM_CAPTURE_MODE_RELAXED;
    if (!sw_cuda_open(&job->error) ||
        !SW_CUDA(&job->error, cuThreadExchangeStreamCaptureMode, &mode))
        return SW_JOB_FAILED;
    engine self = {.job = job};
    const sw_job_status status = work(&self);
    for (int device = 0; device < self.count; device++) {
        if (self.gpus[device]) sw_launcher_clear(&self.gpus[device]->launcher);
        free(self.gpus[device]);
    }
    sw_cuda_restore(mode);
    return status == SW_JOB_FAILED && job->error.code == SW_ERROR_NO_MEMORY ? SW_JOB_NO_MEMORY
                                                                            : status;
}

sw_job_status sw_cuda_admit(sw_job *job) {
    return with_engine(job, admit);
}

sw_job_status sw_cuda_run(sw_job *job) {
    return with_engine(job, run);
}
