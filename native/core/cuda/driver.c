#include "driver.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "../platform.h"

enum { SPARE_EVENTS = 64 };

struct sw_cuda_table sw_cuda;

static struct {
    _Atomic(sw_cu_context) context; // retained for good
    sw_cu_event spares[SPARE_EVENTS];
    int spare_count;
} devices[SW_MAX_DEVICES];

static char library_path[4096];
static atomic_bool is_open;
static bool is_inherited; // from a parent that had opened it
static int device_count;
static pthread_mutex_t open_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t spares_lock = PTHREAD_MUTEX_INITIALIZER;

static void forget_driver(void) {
    is_inherited |= atomic_exchange(&is_open, false);
    open_lock = spares_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

__attribute__((constructor)) static void survive_fork(void) {
    pthread_atfork(NULL, NULL, forget_driver);
}

bool sw_cuda_check(sw_cu_result result, const char *call, sw_error *error) {
    if (result == SW_CUDA_SUCCESS) return true;
    const char *name = NULL;
    if (sw_cuda.cuGetErrorName(result, &name) != SW_CUDA_SUCCESS || !name) name = "an error";
    return sw_fail_as(error, SW_ERROR_CUDA_DRIVER, "%s returned %s (%u)", call, name, result);
}

static bool load(sw_error *error) {
    if (is_inherited)
        return sw_fail_as(error, SW_ERROR_CUDA_DRIVER,
                          "CUDA cannot be used in a process that was forked from one that uses it. "
                          "Start it with the 'spawn' method");
    const char *problem;
    void *library = sw_open_library(*library_path ? library_path : "libcuda.so.1", &problem);
    if (!library) return sw_fail_as(error, SW_ERROR_CUDA_DRIVER, "%s", problem);
#define FIND(name, suffix, parameters)                                                             \
    if (!(sw_cuda.name = (sw_cu_result(*) parameters)sw_find_function(library, #name suffix)))     \
        return sw_fail_as(error, SW_ERROR_CUDA_DRIVER, "the driver is too old to have %s",         \
                          #name suffix);
    SW_CUDA_FUNCTIONS(FIND)
    if (!SW_CUDA(error, cuInit, 0) || !SW_CUDA(error, cuDeviceGetCount, &device_count))
        return false;
    if (device_count > SW_MAX_DEVICES) device_count = SW_MAX_DEVICES;
    return true;
}

bool sw_cuda_open(sw_error *error) {
    if (is_open) return true;
    pthread_mutex_lock(&open_lock);
    const bool opened = is_open || load(error);
    is_open = opened;
    pthread_mutex_unlock(&open_lock);
    return opened;
}

int sw_cuda_device_count(void) {
    return device_count;
}

void sw_cuda_use_library(const char *path) {
    snprintf(library_path, sizeof library_path, "%s", path ? path : "");
    is_open = is_inherited = false;
    memset(devices, 0, sizeof devices);
}

bool sw_cuda_context(int device, sw_cu_context *context, sw_error *error) {
    if (!sw_cuda_open(error)) return false;
    if (device < 0 || device >= device_count)
        return sw_fail_as(error, SW_ERROR_CUDA_DRIVER, "there is no cuda:%d among its %d devices",
                          device, device_count);
    if ((*context = devices[device].context)) return true;
    int handle;
    if (!SW_CUDA(error, cuDeviceGet, &handle, device) ||
        !SW_CUDA(error, cuDevicePrimaryCtxRetain, context, handle))
        return false;
    devices[device].context = *context;
    return true;
}

bool sw_cuda_enter(int device, bool *pushed, sw_error *error) {
    sw_cu_context wanted, current;
    if (!sw_cuda_context(device, &wanted, error) || !SW_CUDA(error, cuCtxGetCurrent, &current))
        return false;
    *pushed = current != wanted;
    return !*pushed || SW_CUDA(error, cuCtxPushCurrent, wanted);
}

void sw_cuda_leave(bool pushed) {
    sw_cu_context popped;
    if (pushed) sw_cuda.cuCtxPopCurrent(&popped);
}

bool sw_cuda_is_in_other_context(int device, bool *is_other, sw_error *error) {
    sw_cu_context primary, current;
    int wanted, found;
    *is_other = false;
    if (!sw_cuda_context(device, &primary, error) || !SW_CUDA(error, cuCtxGetCurrent, &current))
        return false;
    if (!current || current == primary) return true;
    if (!SW_CUDA(error, cuDeviceGet, &wanted, device) || !SW_CUDA(error, cuCtxGetDevice, &found))
        return false;
    *is_other = found == wanted;
    return true;
}

bool sw_cuda_relax(sw_cu_enum *before) {
    sw_error ignored;
    *before = SW_CU_STREAM_CAPTURE_MODE_RELAXED;
    return sw_cuda_open(&ignored) && SW_CUDA(&ignored, cuThreadExchangeStreamCaptureMode, before);
}

void sw_cuda_restore(sw_cu_enum before) {
    sw_cuda.cuThreadExchangeStreamCaptureMode(&before);
}

bool sw_cuda_take_event(int device, sw_cu_event *event, sw_error *error) {
    pthread_mutex_lock(&spares_lock);
    const bool has_spare = devices[device].spare_count > 0;
    if (has_spare) *event = devices[device].spares[--devices[device].spare_count];
    pthread_mutex_unlock(&spares_lock);
    return has_spare || SW_CUDA(error, cuEventCreate, event, SW_CU_EVENT_DISABLE_TIMING);
}

void sw_cuda_return_event(int device, sw_cu_event event) {
    pthread_mutex_lock(&spares_lock);
    const bool has_room = devices[device].spare_count < SPARE_EVENTS;
    if (has_room) devices[device].spares[devices[device].spare_count++] = event;
    pthread_mutex_unlock(&spares_lock);
    sw_error ignored;
    bool pushed;
    if (has_room || !sw_cuda_enter(device, &pushed, &ignored)) return;
    sw_cuda.cuEventDestroy(event);
    sw_cuda_leave(pushed);
}
