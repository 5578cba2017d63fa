// The CUDA driver, opened at first need: its functions, each device's context, and spare events.
#pragma once

#include "../view.h"
#include "api.h"

enum { SW_MAX_DEVICES = 64 };

#define SW_AS_FIELD(name, suffix, parameters) sw_cu_result(*name) parameters;
extern struct sw_cuda_table {
    SW_CUDA_FUNCTIONS(SW_AS_FIELD)
} sw_cuda;

// Calls the driver. On failure it writes the call's and the error's names, and gives false.
#define SW_CUDA(error, name, ...) sw_cuda_check(sw_cuda.name(__VA_ARGS__), #name, error)
bool sw_cuda_check(sw_cu_result result, const char *call, sw_error *error);

// Must pass before anything else here is used. A failure is not remembered.
bool sw_cuda_open(sw_error *error);
int sw_cuda_device_count(void);

// For tests: forgets the open driver, so that the next need opens `path` (NULL for the system's).
void sw_cuda_use_library(const char *path);

// The device's primary context, which is the one that the frameworks use. Opens the driver.
bool sw_cuda_context(int device, sw_cu_context *context, sw_error *error);

// Makes that context current until sw_cuda_leave, which needs `pushed` and only follows success.
bool sw_cuda_enter(int device, bool *pushed, sw_error *error);
void sw_cuda_leave(bool pushed);

// Whether the caller's current context is another one of this device, such as a green context.
bool sw_cuda_is_in_other_context(int device, bool *is_other, sw_error *error);

// By default many calls, on any thread, would break a capture on any other. This lifts that for the
// calling thread, until it is given back what it leaves in `before`.
bool sw_cuda_relax(sw_cu_enum *before);
void sw_cuda_restore(sw_cu_enum before);

// Taking needs the device's context to be current.
bool sw_cuda_take_event(int device, sw_cu_event *event, sw_error *error);
void sw_cuda_return_event(int device, sw_cu_event event);
