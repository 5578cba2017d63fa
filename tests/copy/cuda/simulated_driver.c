// A stand-in for libcuda that is as unkind as the real one is allowed to be.
//
// Work runs only when something waits for it, and then only as much as the wait demands. Device
// addresses are unreadable pages, whose contents live elsewhere. Calls need the right context, any
// of them can be made to fail, and whatever would break a graph capture is counted as a violation.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "core/cuda/api.h"

#define EXPORTED __attribute__((visibility("default")))

enum { DEVICES = 2, ARENA = 256 << 20, MAX_STREAMS = 4096, MAX_PINNED = 16 };
enum { INVALID_VALUE = 1, INVALID_DEVICE = 101, INVALID_CONTEXT = 201, INVALID_HANDLE = 400 };
enum { CAPTURE_UNSUPPORTED = 900, CAPTURE_UNJOINED = 904, CAPTURE_ISOLATION = 905 };
enum { CAPTURED_EVENT = 907, UNKNOWN = 999 };

typedef struct CUstream_st Stream;

typedef struct Work {
    enum { COPY, FILL, WAIT, KERNEL } kind;
    char *to;
    const char *from;
    size_t size;
    Stream *other; // WAIT: until it has done `size` pieces of work
    void (*kernel)(size_t);
    struct Work *next;
} Work;

struct CUstream_st {
    int device;
    bool blocking, destroyed, running, is_forked, is_unjoined;
    Stream *graph; // where its work goes during a capture
    size_t queued, done;
    Work *first, *last;
};

struct CUevent_st {
    int device;
    Stream *stream, *graph;
    size_t position;
};

struct CUctx_st {
    int device;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct CUctx_st contexts[DEVICES] = {{0}, {1}};
static Stream streams[MAX_STREAMS] = {{.device = 0}, {.device = 1}}; // the legacy ones first
static int stream_count = DEVICES;
static char *addresses, *contents;
static struct {
    uintptr_t low, high;
} pinned[MAX_PINNED];

static _Thread_local sw_cu_context context_stack[8];
static _Thread_local int context_depth;
static _Thread_local sw_cu_enum capture_mode;
static _Thread_local Stream *per_thread[DEVICES];

static struct {
    const char *name;
    int calls;
} counts[64];
static char failing[64];
static int successes_left, failures_left;
EXPORTED int sim_violations, sim_live_events, sim_ignores_waits, sim_events_are_always_done;
EXPORTED uintptr_t sim_last_copied_from;

static int *count_of(const char *name) {
    int i = 0;
    while (counts[i].name && strcmp(counts[i].name, name))
        i++;
    if (!counts[i].name) counts[i].name = strdup(name);
    return &counts[i].calls;
}

static bool should_fail(const char *name) {
    ++*count_of(name);
    if (strcmp(failing, name) || !failures_left || successes_left-- > 0) return false;
    failures_left--;
    return true;
}

static void unlock(int *unused) {
    (void)unused;
    pthread_mutex_unlock(&lock);
}

#define LOCKED __attribute__((cleanup(unlock), unused)) int locked = pthread_mutex_lock(&lock)
#define CALL                                                                                       \
    LOCKED;                                                                                        \
    if (should_fail(__func__)) return UNKNOWN
#define VIOLATION(code) (fprintf(stderr, "%s: %s\n", __func__, #code), sim_violations++, code)
#define CALL_IN_CONTEXT                                                                            \
    CALL;                                                                                          \
    if (!context_depth) return VIOLATION(INVALID_CONTEXT)
#define CALL_ON(stream)                                                                            \
    CALL_IN_CONTEXT;                                                                               \
    stream = resolved(stream, current_device());                                                   \
    if (stream->destroyed || stream->device != current_device()) return VIOLATION(INVALID_HANDLE)

static int current_device(void) {
    return context_stack[context_depth - 1]->device;
}

static Stream *new_stream(int device, bool blocking) {
    if (stream_count == MAX_STREAMS) abort();
    streams[stream_count] = (Stream){.device = device, .blocking = blocking};
    return &streams[stream_count++];
}

static Stream *resolved(Stream *handle, int device) {
    if ((uintptr_t)handle <= SW_LEGACY_STREAM) return &streams[device];
    if ((uintptr_t)handle != SW_PER_THREAD_STREAM) return handle;
    if (!per_thread[device]) per_thread[device] = new_stream(device, true);
    return per_thread[device];
}

static void append(Stream *stream, Work work) {
    Work *copy = malloc(sizeof *copy);
    *copy = work;
    copy->next = NULL;
    *(stream->first ? &stream->last->next : &stream->first) = copy;
    stream->last = copy;
    stream->queued++;
}

static void append_wait(Stream *stream, Stream *other, size_t position) {
    if (other->done < position)
        append(stream, (Work){.kind = WAIT, .other = other, .size = position});
}

// The legacy stream and the blocking streams of its device wait for each other.
static void join_implicitly(Stream *stream) {
    Stream *legacy = &streams[stream->device];
    if (stream->blocking) append_wait(stream, legacy, legacy->queued);
    for (Stream *each = streams; stream == legacy && each < streams + stream_count; each++) {
        if (each->blocking && each->device == stream->device)
            append_wait(legacy, each, each->queued);
    }
}

static bool is_capturing(bool blocking_only, int device) {
    for (const Stream *each = streams; each < streams + stream_count; each++) {
        if (each->graph && (!blocking_only || (each->blocking && each->device == device)))
            return true;
    }
    return false;
}

static bool is_barred(const Stream *stream) {
    return stream == &streams[stream->device] && is_capturing(true, stream->device);
}

static sw_cu_result enqueue(Stream *stream, Work work) {
    if (is_barred(stream)) return VIOLATION(SW_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (!stream->graph) join_implicitly(stream);
    append(stream->graph ? stream->graph : stream, work);
    return 0;
}

static void run_until(Stream *stream, size_t position) {
    while (stream->done < position) {
        Work *work = stream->first;
        if (stream->running) { // on another thread
            pthread_mutex_unlock(&lock);
            sched_yield();
            pthread_mutex_lock(&lock);
            continue;
        }
        stream->running = true;
        if (work->kind == COPY) memmove(work->to, work->from, work->size);
        if (work->kind == FILL) memset(work->to, 0, work->size);
        if (work->kind == WAIT) run_until(work->other, work->size);
        if (work->kind == KERNEL) {
            pthread_mutex_unlock(&lock);
            work->kernel(work->size);
            pthread_mutex_lock(&lock);
        }
        stream->first = work->next;
        free(work);
        stream->done++;
        stream->running = false;
    }
}

static int device_holding(uintptr_t address) {
    const uintptr_t offset = address - (uintptr_t)addresses;
    return offset < (uintptr_t)DEVICES * ARENA ? (int)(offset / ARENA) : -1;
}

EXPORTED char *sim_contents(uintptr_t address) {
    return device_holding(address) < 0 ? (char *)address
                                       : contents + (address - (uintptr_t)addresses);
}

__attribute__((constructor)) static void reserve(void) {
    const int flags = MAP_PRIVATE | MAP_ANON | MAP_NORESERVE;
    addresses = mmap(NULL, (size_t)DEVICES * ARENA, PROT_NONE, flags, -1, 0);
    contents = mmap(NULL, (size_t)DEVICES * ARENA, PROT_READ | PROT_WRITE, flags, -1, 0);
}

// What the frameworks, and the tests, do to it.

EXPORTED char *sim_arena(int device) {
    return addresses + (size_t)device * ARENA;
}

EXPORTED void sim_pin(int slot, uintptr_t low, uintptr_t high) {
    LOCKED;
    pinned[slot].low = low, pinned[slot].high = high;
}

EXPORTED Stream *sim_new_stream(int device, int blocking) {
    LOCKED;
    return new_stream(device, blocking);
}

EXPORTED void sim_destroy_stream(Stream *stream) {
    LOCKED;
    stream->destroyed = true; // its queued work still runs
}

EXPORTED void sim_launch(int device, Stream *stream, void (*kernel)(size_t), size_t argument) {
    LOCKED;
    enqueue(resolved(stream, device), (Work){.kind = KERNEL, .kernel = kernel, .size = argument});
}

// A captured event draws the stream that waits for it into the capture, which must join it back.
// A capturing stream may not wait for an event from outside.
static sw_cu_result wait_for(Stream *stream, struct CUevent_st event) {
    if (!event.graph && stream->graph) return VIOLATION(CAPTURE_ISOLATION);
    if (event.graph && !stream->graph) stream->graph = event.graph, stream->is_forked = true;
    if (event.graph) event.stream->is_unjoined = false, stream->is_unjoined = stream->is_forked;
    if (event.graph || !event.stream) return 0;
    return enqueue(stream, (Work){.kind = WAIT, .other = event.stream, .size = event.position});
}

static struct CUevent_st recorded_on(Stream *stream) {
    if (!stream->graph) join_implicitly(stream);
    return (struct CUevent_st){stream->device, stream, stream->graph, stream->queued};
}

EXPORTED void sim_order(int device, Stream *earlier, Stream *later) {
    LOCKED;
    wait_for(resolved(later, device), recorded_on(resolved(earlier, device)));
}

EXPORTED size_t sim_backlog(int device, Stream *stream) {
    LOCKED;
    stream = resolved(stream, device);
    return stream->queued - stream->done;
}

EXPORTED void sim_finish(int device, Stream *stream) {
    LOCKED;
    stream = resolved(stream, device);
    join_implicitly(stream);
    run_until(stream, stream->queued);
}

static void finish_device(int device) {
    for (Stream *each = streams; each < streams + stream_count; each++) {
        if (each->device == device) run_until(each, each->queued);
    }
}

EXPORTED void sim_finish_device(int device) {
    LOCKED;
    finish_device(device);
}

// One piece of work on each stream that need not wait for another: a GPU that runs by itself.
EXPORTED void sim_step(void) {
    LOCKED;
    for (Stream *each = streams; each < streams + stream_count; each++) {
        const Work *work = each->first;
        if (work && !each->running && (work->kind != WAIT || work->other->done >= work->size))
            run_until(each, each->done + 1);
    }
}

// A call that waits for the GPU breaks a capture on any stream, unless its thread is relaxed.
static bool may_not_wait(void) {
    return capture_mode != SW_CU_STREAM_CAPTURE_MODE_RELAXED && is_capturing(false, 0);
}

// What cudaFree would do to a capture.
EXPORTED void sim_free(void) {
    LOCKED;
    if (may_not_wait()) (void)VIOLATION(CAPTURE_UNSUPPORTED);
}

EXPORTED void sim_begin_capture(Stream *stream) {
    LOCKED;
    stream->graph = calloc(1, sizeof(Stream));
}

// Ends the capture on every stream that has joined it, and launches the graph on this one.
EXPORTED void sim_end_capture_and_launch(Stream *stream) {
    LOCKED;
    Stream *graph = stream->graph;
    for (Stream *each = streams; each < streams + stream_count; each++) {
        if (each->graph != graph) continue;
        if (each->is_unjoined) (void)VIOLATION(CAPTURE_UNJOINED);
        each->graph = NULL, each->is_forked = each->is_unjoined = false;
    }
    for (Work *work = graph->first, *next; work; work = next) {
        enqueue(stream, *work);
        next = work->next;
        free(work);
    }
    free(graph);
}

EXPORTED void sim_fail(const char *name, int after, int times) {
    LOCKED;
    snprintf(failing, sizeof failing, "%s", name);
    successes_left = after, failures_left = times;
}

EXPORTED int sim_calls(const char *name) {
    LOCKED;
    return *count_of(name);
}

EXPORTED int sim_context_depth(void) {
    return context_depth;
}

// The driver's own functions.

EXPORTED sw_cu_result cuInit(unsigned flags) {
    CALL;
    return flags ? INVALID_VALUE : 0;
}

EXPORTED sw_cu_result cuDriverGetVersion(int *version) {
    CALL;
    *version = 12080;
    return 0;
}

EXPORTED sw_cu_result cuGetErrorName(sw_cu_result error, const char **name) {
    CALL;
    *name = error == UNKNOWN ? "CUDA_ERROR_UNKNOWN" : NULL;
    return *name ? 0 : INVALID_VALUE;
}

EXPORTED sw_cu_result cuDeviceGetCount(int *count) {
    CALL;
    *count = DEVICES;
    return 0;
}

// A handle is not promised to be the ordinal.
EXPORTED sw_cu_result cuDeviceGet(int *handle, int ordinal) {
    CALL;
    *handle = 100 + ordinal;
    return ordinal >= 0 && ordinal < DEVICES ? 0 : VIOLATION(INVALID_DEVICE);
}

EXPORTED sw_cu_result cuDevicePrimaryCtxRetain(sw_cu_context *context, int handle) {
    CALL;
    if (handle < 100 || handle >= 100 + DEVICES) return VIOLATION(INVALID_DEVICE);
    *context = &contexts[handle - 100];
    return 0;
}

EXPORTED sw_cu_result cuCtxGetCurrent(sw_cu_context *context) {
    CALL;
    *context = context_depth ? context_stack[context_depth - 1] : NULL;
    return 0;
}

EXPORTED sw_cu_result cuCtxPushCurrent_v2(sw_cu_context context) {
    CALL;
    if (context_depth == 8) abort();
    context_stack[context_depth++] = context;
    return 0;
}

EXPORTED sw_cu_result cuCtxPopCurrent_v2(sw_cu_context *context) {
    LOCKED;
    if (!context_depth) return VIOLATION(INVALID_CONTEXT);
    *context = context_stack[--context_depth];
    return should_fail(__func__) ? UNKNOWN : 0;
}

EXPORTED sw_cu_result cuCtxSynchronize(void) {
    CALL_IN_CONTEXT;
    if (is_capturing(false, 0)) return VIOLATION(CAPTURE_UNSUPPORTED);
    finish_device(current_device());
    return 0;
}

EXPORTED sw_cu_result cuEventCreate(sw_cu_event *event, unsigned flags) {
    CALL_IN_CONTEXT;
    if (flags != SW_CU_EVENT_DISABLE_TIMING) return VIOLATION(INVALID_VALUE);
    *event = calloc(1, sizeof **event);
    (*event)->device = current_device();
    sim_live_events++;
    return 0;
}

EXPORTED sw_cu_result cuEventDestroy_v2(sw_cu_event event) {
    CALL_IN_CONTEXT;
    free(event);
    sim_live_events--;
    return 0;
}

EXPORTED sw_cu_result cuEventRecord(sw_cu_event event, Stream *stream) {
    CALL_ON(stream);
    if (event->device != stream->device) return VIOLATION(INVALID_HANDLE);
    if (is_barred(stream)) return VIOLATION(SW_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    *event = recorded_on(stream);
    return 0;
}

EXPORTED sw_cu_result cuEventQuery(sw_cu_event event) {
    CALL;
    if (event->graph) return VIOLATION(CAPTURED_EVENT);
    if (may_not_wait()) return VIOLATION(CAPTURE_UNSUPPORTED);
    const bool is_done = !event->stream || event->stream->done >= event->position;
    return is_done || sim_events_are_always_done ? 0 : SW_CUDA_ERROR_NOT_READY;
}

EXPORTED sw_cu_result cuStreamWaitEvent(Stream *stream, sw_cu_event event, unsigned flags) {
    CALL_ON(stream);
    if (flags) return VIOLATION(INVALID_VALUE);
    return sim_ignores_waits ? 0 : wait_for(stream, *event);
}

EXPORTED sw_cu_result cuEventSynchronize(sw_cu_event event) {
    CALL;
    if (event->graph) return VIOLATION(CAPTURED_EVENT);
    if (may_not_wait()) return VIOLATION(CAPTURE_UNSUPPORTED);
    if (event->stream) run_until(event->stream, event->position);
    return 0;
}

EXPORTED sw_cu_result cuStreamCreate(Stream **stream, unsigned flags) {
    CALL_IN_CONTEXT;
    *stream = new_stream(current_device(), flags != 1);
    return 0;
}

EXPORTED sw_cu_result cuStreamSynchronize(Stream *stream) {
    CALL_ON(stream);
    if (stream->graph || is_barred(stream) || may_not_wait()) return VIOLATION(CAPTURE_UNSUPPORTED);
    join_implicitly(stream);
    run_until(stream, stream->queued);
    return 0;
}

EXPORTED sw_cu_result cuStreamIsCapturing(Stream *stream, sw_cu_enum *status) {
    CALL_ON(stream);
    if (is_barred(stream)) return SW_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    *status = stream->graph != NULL;
    return 0;
}

// Only relaxing can be made to fail: nothing could be done about a failure to restore.
EXPORTED sw_cu_result cuThreadExchangeStreamCaptureMode(sw_cu_enum *mode) {
    LOCKED;
    if (*mode == SW_CU_STREAM_CAPTURE_MODE_RELAXED && should_fail(__func__)) return UNKNOWN;
    const sw_cu_enum before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return 0;
}

EXPORTED sw_cu_result cuPointerGetAttributes(unsigned count, sw_cu_enum *questions, void **answers,
                                             sw_cu_address address) {
    CALL;
    const int device = device_holding(address);
    bool is_pinned = false;
    for (int i = 0; i < MAX_PINNED; i++)
        is_pinned |= pinned[i].low <= address && address < pinned[i].high;
    for (unsigned i = 0; i < count; i++) {
        if (questions[i] == SW_CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
            *(unsigned *)answers[i] = device >= 0 ? 2 : is_pinned;
        else
            *(int *)answers[i] = device >= 0 ? device : 0;
    }
    return 0;
}

static Work copy_work(sw_cu_address to, sw_cu_address from, size_t size) {
    return (Work){.kind = COPY, .to = sim_contents(to), .from = sim_contents(from), .size = size};
}

// Even pageable memory is read late, as on a system where the GPU can address all of it.
EXPORTED sw_cu_result cuMemcpyAsync(sw_cu_address to, sw_cu_address from, size_t size,
                                    Stream *stream) {
    CALL_ON(stream);
    const int other = 1 - stream->device;
    if (device_holding(to) == other || device_holding(from) == other)
        return VIOLATION(INVALID_VALUE);
    sim_last_copied_from = from;
    return enqueue(stream, copy_work(to, from, size));
}

EXPORTED sw_cu_result cuMemcpyPeerAsync(sw_cu_address to, sw_cu_context here, sw_cu_address from,
                                        sw_cu_context there, size_t size, Stream *stream) {
    CALL_ON(stream);
    if (device_holding(to) != here->device || device_holding(from) != there->device)
        return VIOLATION(INVALID_VALUE);
    return enqueue(stream, copy_work(to, from, size));
}

EXPORTED sw_cu_result cuMemsetD8Async(sw_cu_address to, unsigned char value, size_t size,
                                      Stream *stream) {
    CALL_ON(stream);
    if (value || device_holding(to) != stream->device) return VIOLATION(INVALID_VALUE);
    return enqueue(stream, (Work){.kind = FILL, .to = sim_contents(to), .size = size});
}
