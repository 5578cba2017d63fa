#include "self_test.h"

#include <string.h>

#include "../copy/copy.h"

enum { SIDE = 4096 }; // bytes, of the source and of the destination

// Each copies a matrix into a row-major one.
static const struct trial {
    const char *kernel;
    sw_dtype from, to;
    unsigned pending;
    int64_t shape[2], steps[2];
} trials[] = {
    {"runs", SW_FLOAT32, SW_BFLOAT16, 0, {7, 128}, {136, 1}},
    {"tiles", SW_FLOAT32, SW_FLOAT16, 0, {28, 36}, {1, 28}},
    {"channels", SW_UINT8, SW_UINT8, 0, {3, 1024}, {1, 3}},
    {"general", SW_INT16, SW_FLOAT64, SW_NEGATE, {9, 50}, {101, 2}},
};

// Every float32 among these bytes fits a float16.
static void make_noise(char *bytes) {
    uint32_t state = 1;
    for (int at = 0; at < SIDE; at += 4) {
        state = state * 1664525 + 1013904223;
        memcpy(bytes + at, &(uint32_t){(state & 0x87FFFFFF) | 0x38000000}, 4);
    }
}

// The slot receives the source, the GPU's result and the host's, in that order.
static bool try_kernel(const struct trial *trial, sw_launcher *launcher, sw_ring *ring) {
    sw_error *error = launcher->error;
    const sw_stream stream = launcher->stream;
    char *slot;
    uintptr_t buffer;
    uint64_t number;
    if (!sw_ring_open(ring, 3 * SIDE, &slot, error) || !sw_ring_device_buffer(ring, &buffer, error))
        return false;
    make_noise(slot);
    memset(slot + SIDE, 0, 2 * SIDE);

    const int64_t from_size = sw_itemsize(trial->from), to_size = sw_itemsize(trial->to);
    sw_box box = {(uintptr_t)slot, (uintptr_t)slot + 2 * SIDE, .ndim = 2};
    for (int i = 0; i < 2; i++)
        box.axes[i] = (sw_axis){trial->shape[i], .from_stride = trial->steps[i] * from_size,
                                .to_stride = (i ? 1 : trial->shape[1]) * to_size};
    sw_view from = {.device = {SW_DL_CPU, 0}, .dtype = trial->from},
            to = {.device = {SW_DL_CPU, 0}, .dtype = trial->to};
    int64_t extents[3 * 2];
    sw_box_describe(&box, &from, &to, extents);
    sw_job job = {.items = &(sw_copy_item){&from, &to, .pending = trial->pending}, .count = 1};
    if (sw_host_run(&job) != SW_JOB_DONE) return sw_fail_for_memory(error);

    box.from = buffer, box.to = buffer + SIDE;
    const sw_kernel_layout values = sw_layout_of_cast(trial->from, trial->pending, trial->to);
    return sw_stream_copy(stream, buffer, (uintptr_t)slot, stream.device, 2 * SIDE, error) &&
           sw_launcher_add(launcher, &box, &values, 0) && sw_launcher_flush(launcher) &&
           sw_stream_copy(stream, (uintptr_t)slot + SIDE, buffer + SIDE, stream.device, SIDE,
                          error) &&
           sw_ring_close(ring, &number, error) && sw_ring_wait(ring, number, error) &&
           (!memcmp(slot + SIDE, slot + 2 * SIDE, SIDE) ||
            sw_fail_as(error, SW_ERROR_CUDA_DRIVER,
                       "Strideway's `%s` kernel gave wrong values on cuda:%d, so nothing is copied "
                       "there. Run `strideway check-gpu`, and report its output",
                       trial->kernel, stream.device));
}

bool sw_cuda_self_test(sw_stream stream, const sw_cu_function functions[SW_KERNEL_COUNT],
                       sw_error *error) {
    sw_launcher launcher = {.stream = stream, .flags = SW_STORE, .error = error};
    memcpy(launcher.functions, functions, sizeof launcher.functions);
    sw_ring *ring = NULL;
    bool passed = sw_ring_borrow(&ring, SW_RING_TABLES, stream, error);
    for (size_t i = 0; passed && i < sizeof trials / sizeof *trials; i++)
        passed = try_kernel(&trials[i], &launcher, ring);
    sw_launcher_clear(&launcher);
    sw_ring_return(ring);
    return passed;
}
