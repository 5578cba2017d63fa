#include "streams.h"

static sw_cu_stream handle_of(sw_stream stream) {
    return (sw_cu_stream)stream.handle;
}

// Returns from the function, with the outcome of `work` in the device's context.
#define RETURN_IN_CONTEXT(device, work)                                                            \
    bool pushed;                                                                                   \
    if (!sw_cuda_enter(device, &pushed, error)) return false;                                      \
    const bool done = (work);                                                                      \
    sw_cuda_leave(pushed);                                                                         \
    return done

// The same for a call that may block, which by default would break a capture on any stream.
#define RETURN_RELAXED(device, work)                                                               \
    bool pushed;                                                                                   \
    if (!sw_cuda_enter(device, &pushed, error)) return false;                                      \
    sw_cu_enum mode = SW_CU_STREAM_CAPTURE_MODE_RELAXED;                                           \
    const bool is_relaxed = SW_CUDA(error, cuThreadExchangeStreamCaptureMode, &mode);              \
    const bool done = is_relaxed && (work);                                                        \
    if (is_relaxed) sw_cuda_restore(mode);                                                         \
    sw_cuda_leave(pushed);                                                                         \
    return done

static bool ask(sw_stream stream, sw_stream_state *state, sw_error *error) {
    sw_cu_enum status = SW_CU_STREAM_CAPTURE_STATUS_NONE;
    const sw_cu_result result = sw_cuda.cuStreamIsCapturing(handle_of(stream), &status);
    *state = result == SW_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ? SW_STREAM_BARRED
             : status == SW_CU_STREAM_CAPTURE_STATUS_NONE    ? SW_STREAM_LIVE
                                                             : SW_STREAM_CAPTURING;
    return *state == SW_STREAM_BARRED || sw_cuda_check(result, "cuStreamIsCapturing", error);
}

bool sw_stream_ask(sw_stream stream, sw_stream_state *state, sw_error *error) {
    RETURN_IN_CONTEXT(stream.device, ask(stream, state, error));
}

static bool record(sw_stream stream, sw_cu_event *event, sw_error *error) {
    if (!sw_cuda_take_event(stream.device, event, error)) return false;
    if (SW_CUDA(error, cuEventRecord, *event, handle_of(stream))) return true;
    sw_cuda_return_event(stream.device, *event);
    return false;
}

static bool record_in_context(sw_stream stream, sw_cu_event *event, sw_error *error) {
    RETURN_IN_CONTEXT(stream.device, record(stream, event, error));
}

bool sw_stream_wait(sw_stream stream, sw_cu_event event, sw_error *error) {
    RETURN_IN_CONTEXT(stream.device,
                      SW_CUDA(error, cuStreamWaitEvent, handle_of(stream), event, 0));
}

static bool has_namesake(sw_stream stream, bool *has, sw_error *error) {
    *has = false;
    return stream.handle > SW_PER_THREAD_STREAM ||
           sw_cuda_is_in_other_context(stream.device, has, error);
}

// An event is recorded only in the context that made it, which may not last. So it is not kept.
bool sw_stream_follow_caller(sw_stream stream, sw_error *error) {
    bool is_needed;
    sw_cu_event event;
    if (!has_namesake(stream, &is_needed, error)) return false;
    if (!is_needed) return true;
    if (!SW_CUDA(error, cuEventCreate, &event, SW_CU_EVENT_DISABLE_TIMING)) return false;
    const bool follows = SW_CUDA(error, cuEventRecord, event, handle_of(stream)) &&
                         sw_stream_wait(stream, event, error);
    sw_cuda.cuEventDestroy(event);
    return follows;
}

bool sw_stream_lead_caller(sw_stream stream, sw_error *error) {
    bool is_needed;
    sw_cu_event event;
    if (!has_namesake(stream, &is_needed, error)) return false;
    if (!is_needed) return true;
    if (!record_in_context(stream, &event, error)) return false;
    const bool leads = SW_CUDA(error, cuStreamWaitEvent, handle_of(stream), event, 0);
    sw_cuda_return_event(stream.device, event);
    return leads;
}

bool sw_stream_record(sw_stream stream, sw_cu_event *event, sw_error *error) {
    return sw_stream_follow_caller(stream, error) && record_in_context(stream, event, error);
}

bool sw_stream_order(sw_stream earlier, sw_stream later, sw_error *error) {
    if (sw_same_stream(earlier, later)) return true;
    sw_stream_state first, second;
    if (!sw_stream_ask(earlier, &first, error) || !sw_stream_ask(later, &second, error))
        return false;
    // Captured work runs when its graph is launched, so it has no order with work outside it, and
    // an event between the two would break the capture.
    if ((first == SW_STREAM_CAPTURING) != (second == SW_STREAM_CAPTURING)) return true;
    if (first == SW_STREAM_BARRED || second == SW_STREAM_BARRED)
        return sw_fail_as(error, SW_ERROR_GRAPH_CAPTURE,
                          "the default stream cannot be used while another captures a graph");

    sw_cu_event event;
    if (!sw_stream_record(earlier, &event, error)) return false;
    const bool waits = sw_stream_wait(later, event, error);
    sw_cuda_return_event(earlier.device, event); // the wait is for this recording only
    return waits && sw_stream_lead_caller(later, error);
}

static bool create(int device, sw_stream *stream, sw_error *error) {
    sw_cu_stream handle;
    if (!SW_CUDA(error, cuStreamCreate, &handle, SW_CU_STREAM_NON_BLOCKING)) return false;
    *stream = (sw_stream){device, (uintptr_t)handle};
    return true;
}

bool sw_stream_create(int device, sw_stream *stream, sw_error *error) {
    RETURN_RELAXED(device, create(device, stream, error));
}

bool sw_event_finish(int device, sw_cu_event event, sw_error *error) {
    RETURN_RELAXED(device, SW_CUDA(error, cuEventSynchronize, event));
}

bool sw_stream_finish(sw_stream stream, sw_error *error) {
    if (!sw_stream_follow_caller(stream, error)) return false;
    RETURN_RELAXED(stream.device, SW_CUDA(error, cuStreamSynchronize, handle_of(stream)));
}

static bool finish_context(sw_error *error) {
    return sw_cuda_check(sw_cuda.cuCtxSynchronize(), "cuCtxSynchronize", error);
}

bool sw_device_finish(int device, sw_error *error) {
    bool is_other;
    if (!sw_cuda_is_in_other_context(device, &is_other, error) ||
        (is_other && !finish_context(error)))
        return false;
    RETURN_IN_CONTEXT(device, finish_context(error));
}

static bool copy(sw_stream stream, uintptr_t to, uintptr_t from, int from_device, size_t size,
                 sw_error *error) {
    if (from_device == stream.device)
        return SW_CUDA(error, cuMemcpyAsync, to, from, size, handle_of(stream));
    sw_cu_context here, there;
    return sw_cuda_context(stream.device, &here, error) &&
           sw_cuda_context(from_device, &there, error) &&
           SW_CUDA(error, cuMemcpyPeerAsync, to, here, from, there, size, handle_of(stream));
}

bool sw_stream_copy(sw_stream stream, uintptr_t to, uintptr_t from, int from_device, size_t size,
                    sw_error *error) {
    RETURN_RELAXED(stream.device, copy(stream, to, from, from_device, size, error));
}

bool sw_stream_set(sw_stream stream, uintptr_t to, uint8_t byte, size_t size, sw_error *error) {
    RETURN_IN_CONTEXT(stream.device,
                      SW_CUDA(error, cuMemsetD8Async, to, byte, size, handle_of(stream)));
}

bool sw_stream_zero(sw_stream stream, uintptr_t to, size_t size, sw_error *error) {
    return sw_stream_follow_caller(stream, error) && sw_stream_set(stream, to, 0, size, error) &&
           sw_stream_lead_caller(stream, error);
}

bool sw_stream_launch(sw_stream stream, sw_cu_function kernel, unsigned blocks, unsigned threads,
                      void *parameter, sw_error *error) {
    RETURN_IN_CONTEXT(stream.device, SW_CUDA(error, cuLaunchKernel, kernel, blocks, 1, 1, threads,
                                             1, 1, 0, handle_of(stream), &parameter, NULL));
}

static bool pin(size_t size, char **memory, sw_error *error) {
    void *pinned;
    if (!SW_CUDA(error, cuMemHostAlloc, &pinned, size, SW_CU_MEMHOSTALLOC_PORTABLE)) return false;
    *memory = pinned;
    return true;
}

bool sw_cuda_pin(int device, size_t size, char **memory, sw_error *error) {
    RETURN_RELAXED(device, pin(size, memory, error));
}

static bool allocate(size_t size, uintptr_t *memory, sw_error *error) {
    sw_cu_address address;
    if (!SW_CUDA(error, cuMemAlloc, &address, size)) return false;
    *memory = address;
    return true;
}

bool sw_cuda_allocate(int device, size_t size, uintptr_t *memory, sw_error *error) {
    RETURN_RELAXED(device, allocate(size, memory, error));
}

void sw_cuda_free(int device, char *pinned, uintptr_t allocated) {
    bool pushed;
    if (!sw_cuda_enter(device, &pushed, &(sw_error){0})) return;
    if (pinned) sw_cuda.cuMemFreeHost(pinned);
    if (allocated) sw_cuda.cuMemFree(allocated);
    sw_cuda_leave(pushed);
}

bool sw_cuda_is_pinned(uintptr_t address, size_t size) {
    sw_cu_enum kind = 0;
    sw_cu_address start = 0;
    size_t length = 0;
    sw_cu_enum questions[] = {SW_CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                              SW_CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                              SW_CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    void *answers[] = {&kind, &start, &length};
    return sw_cuda.cuPointerGetAttributes(3, questions, answers, address) == SW_CUDA_SUCCESS &&
           kind == SW_CU_MEMORYTYPE_HOST && address >= start && address + size <= start + length;
}

// This form of the question needs no context, and gives zeros for an address that it does not know.
bool sw_cuda_locate(uintptr_t address, int *device, sw_error *error) {
    sw_cu_enum kind = 0;
    sw_cu_enum questions[] = {SW_CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                              SW_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    void *answers[] = {&kind, device};
    if (!sw_cuda_open(error) ||
        !SW_CUDA(error, cuPointerGetAttributes, 2, questions, answers, address))
        return false;
    if (!kind) *device = -1;
    return true;
}
