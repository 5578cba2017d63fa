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

// Every context has default streams of its own, and Strideway works in the primary one. If the
// caller is in another, these make a default stream wait for its namesake there, and the reverse.
// Recording, ordering, finishing and zeroing do so by themselves.
bool sw_stream_follow_caller(sw_stream stream, sw_error *error);
bool sw_stream_lead_caller(sw_stream stream, sw_error *error);

// Records an event, which the caller returns to the driver's spares.
bool sw_stream_record(sw_stream stream, sw_cu_event *event, sw_error *error);

bool sw_stream_wait(sw_stream stream, sw_cu_event event, sw_error *error);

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
bool sw_stream_set(sw_stream stream, uintptr_t to, uint8_t byte, size_t size, sw_error *error);
bool sw_stream_zero(sw_stream stream, uintptr_t to, size_t size, sw_error *error);

// The kernel has one parameter, which is copied at once.
bool sw_stream_launch(sw_stream stream, sw_cu_function kernel, unsigned blocks, unsigned threads,
                      void *parameter, sw_error *error);

// Pinned memory on the host, and memory on the device. The first two leave a capture intact.
bool sw_cuda_pin(int device, size_t size, char **memory, sw_error *error);
bool sw_cuda_allocate(int device, size_t size, uintptr_t *memory, sw_error *error);
void sw_cuda_free(int device, char *pinned, uintptr_t allocated);

// Whether these bytes lie in one block of pinned memory. The driver is open.
bool sw_cuda_is_pinned(uintptr_t address, size_t size);

// The device that holds an address, or has pinned it; negative if the driver does not know it.
bool sw_cuda_locate(uintptr_t address, int *device, sw_error *error);
