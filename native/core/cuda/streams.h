// Work on CUDA streams. Each call makes the right context current, and restores the caller's.
#pragma once

#include "driver.h"

// A default stream's handle means another stream on each device.
typedef struct {
    int device;
    uintptr_t handle; // never 0
} sw_stream;

typedef enum {
    SW_STREAM_LIVE,
    SW_STREAM_CAPTURING,
    SW_STREAM_BARRED, // the legacy stream, any use of which would break another's capture
} sw_stream_state;

static inline bool sw_same_stream(sw_stream a, sw_stream b) {
    return a.device == b.device && a.handle == b.handle;
}

bool sw_stream_ask(sw_stream stream, sw_stream_state *state, sw_error *error);

// Records an event, which the caller returns to the driver's spares.
bool sw_stream_record(sw_stream stream, sw_cu_event *event, sw_error *error);

// Makes `later` wait for all that is queued on `earlier`, and does not block.
bool sw_stream_order(sw_stream earlier, sw_stream later, sw_error *error);

// A stream that no other waits for implicitly. It is never destroyed.
bool sw_stream_create(int device, sw_stream *stream, sw_error *error);

// These block. The first two leave a capture on another stream intact; the third breaks any.
bool sw_event_finish(int device, sw_cu_event event, sw_error *error);
bool sw_stream_finish(sw_stream stream, sw_error *error);
bool sw_device_finish(int device, sw_error *error);

// Either address may be the host's, or on the stream's device; `from` may also be on `from_device`.
bool sw_stream_copy(sw_stream stream, uintptr_t to, uintptr_t from, int from_device, size_t size,
                    sw_error *error);
bool sw_stream_zero(sw_stream stream, uintptr_t to, size_t size, sw_error *error);

// The device that holds an address, or has pinned it; negative if the driver does not know it.
bool sw_cuda_locate(uintptr_t address, int *device, sw_error *error);
