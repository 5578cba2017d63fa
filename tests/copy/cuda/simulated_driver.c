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
#include <time.h>

#include "core/cuda/api.h"
#include "simulated_kernels.h"

#define EXPORTED __attribute__((visibility("default")))

// The tests deal out each device's addresses from the bottom, and cuMemAlloc from the top.
#define ARENA (8ull << 30)
enum {
    DEVICES = 2,
    MAX_STREAMS = 4096,
    TESTS_PINNED = 16,
    MAX_BLOCKS = 256,
    LARGEST_TABLE = 256 << 10
};
enum { INVALID_VALUE = 1, INVALID_DEVICE = 101, INVALID_CONTEXT = 201, INVALID_HANDLE = 400 };
enum { CAPTURE_UNSUPPORTED = 900, CAPTURE_UNJOINED = 904, CAPTURE_ISOLATION = 905 };
enum { NOT_FOUND = 500, CAPTURED_EVENT = 907, UNKNOWN = 999 };

typedef struct CUstream_st Stream;

typedef struct Work {
    enum {
        COPY,
        FILL,
        WAIT,
        KERNEL,
        LAUNCH
    } kind; // a KERNEL is a test's, and a LAUNCH Strideway's
    char *to;
    const char *from;
    size_t size;
    Stream *other; // WAIT: until it has done `size` pieces of work
    void (*kernel)(size_t);
    int value;    // to fill with
    bool crosses; // the link
    double queued_at;
    sw_cu_function function; // LAUNCH: with `size` blocks, and a parameter of its own
    sw_launch *parameter;
    struct Work *next;
} Work;

struct CUstream_st {
    int device;
    sw_cu_context context;
    bool blocking, destroyed, running, is_forked, is_unjoined;
    Stream *graph; // where its work goes during a capture
    size_t queued, done;
    Work *first, *last;
};

struct CUevent_st {
    sw_cu_context context;
    Stream *stream, *graph;
    size_t position;
};

struct CUctx_st {
    int device;
    Stream *legacy;
};

struct CUfunc_st {
    sw_cu_context context;
    sw_kernel kernel;
};

struct CUmod_st {
    const char *text;
    struct CUfunc_st functions[SW_KERNEL_COUNT];
};

typedef struct {
    uintptr_t low, high;
} range;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct CUctx_st contexts[DEVICES]; // the primary ones
static struct CUmod_st modules[DEVICES];
static Stream streams[MAX_STREAMS];
static int stream_count;
static char *addresses, *contents;
static range pinned[MAX_BLOCKS], allocated[MAX_BLOCKS];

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
EXPORTED int sim_blocks_have_threads, sim_spoiled_kernel = -1, sim_launches[SW_KERNEL_COUNT];
EXPORTED uintptr_t sim_last_copied_from;
EXPORTED size_t sim_pinned_bytes, sim_allocated_bytes, sim_crossed_bytes;
EXPORTED int sim_link_drops_bytes; // so that a benchmark sees only the host's work and memory
static double link_speed;          // in bytes a second; 0 for no limit
static bool runs_by_itself;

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
    if (stream->destroyed || stream->context != current_context()) return VIOLATION(INVALID_HANDLE)

static sw_cu_context current_context(void) {
    return context_depth ? context_stack[context_depth - 1] : NULL;
}

static int current_device(void) {
    return current_context()->device;
}

static Stream *new_stream(int device, bool blocking) {
    if (stream_count == MAX_STREAMS) abort();
    streams[stream_count] =
        (Stream){.device = device, .context = &contexts[device], .blocking = blocking};
    return &streams[stream_count++];
}

static Stream *resolved(Stream *handle, int device) {
    const sw_cu_context context =
        context_depth && current_device() == device ? current_context() : &contexts[device];
    if ((uintptr_t)handle <= SW_LEGACY_STREAM) return context->legacy;
    if ((uintptr_t)handle != SW_PER_THREAD_STREAM) return handle;
    if (!per_thread[device]) per_thread[device] = new_stream(device, true);
    return per_thread[device];
}

static void append(Stream *stream, Work work) {
    Work *copy = malloc(sizeof *copy);
    *copy = work;
    copy->next = NULL;
    if (work.parameter)
        copy->parameter = memcpy(malloc(sizeof(sw_launch)), work.parameter, sizeof(sw_launch));
    *(stream->first ? &stream->last->next : &stream->first) = copy;
    stream->last = copy;
    stream->queued++;
}

static void append_wait(Stream *stream, Stream *other, size_t position) {
    if (other->done < position)
        append(stream, (Work){.kind = WAIT, .other = other, .size = position});
}

// The legacy stream and the blocking streams of its context wait for each other.
static void join_implicitly(Stream *stream) {
    Stream *legacy = stream->context->legacy;
    if (stream->blocking) append_wait(stream, legacy, legacy->queued);
    for (Stream *each = streams; stream == legacy && each < streams + stream_count; each++) {
        if (each->blocking && each->context == stream->context)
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
    return stream == contexts[stream->device].legacy && is_capturing(true, stream->device);
}

static sw_cu_result enqueue(Stream *stream, Work work) {
    if (is_barred(stream)) return VIOLATION(SW_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (!stream->graph) join_implicitly(stream);
    append(stream->graph ? stream->graph : stream, work);
    return 0;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

// When a copy will have crossed. The link keeps its own time, however late this thread wakes.
static double book_link(const Work *work) {
    static double free_at;
    if (!work->crosses || !link_speed) return 0;
    return free_at =
               (free_at > work->queued_at ? free_at : work->queued_at) + work->size / link_speed;
}

// The lock is not held during these three.
static void sleep_for(double seconds) {
    if (seconds > 0)
        nanosleep(&(struct timespec){(time_t)seconds, (long)(seconds * 1e9) % 1000000000}, NULL);
}

static void run_launch(const Work *work) {
    const size_t start = work->function->context->device * ARENA;
    const device_memory memory = {(uintptr_t)addresses + start, contents + start, ARENA};
    if ((int)work->function->kernel != sim_spoiled_kernel)
        run_kernel(work->function->kernel, work->size, work->parameter, memory,
                   sim_blocks_have_threads);
}

static void run(const Work *work, double due) {
    const bool is_dropped = work->crosses && sim_link_drops_bytes && work->size > LARGEST_TABLE;
    if (work->kind == COPY && !is_dropped) memmove(work->to, work->from, work->size);
    if (work->kind == FILL) memset(work->to, work->value, work->size);
    if (work->kind == KERNEL) work->kernel(work->size);
    if (work->kind == LAUNCH) run_launch(work);
    if (due) sleep_for(due - now());
}

static void free_work(Work *work) {
    free(work->parameter);
    free(work);
}

static void run_until(Stream *stream, size_t position) {
    while (stream->done < position) {
        Work *work = stream->first;
        if (stream->running) { // on another thread
            pthread_mutex_unlock(&lock);
            sleep_for(1e-5);
            pthread_mutex_lock(&lock);
            continue;
        }
        stream->running = true;
        if (work->kind == WAIT) {
            run_until(work->other, work->size);
        } else {
            const double due = book_link(work);
            pthread_mutex_unlock(&lock);
            run(work, due);
            pthread_mutex_lock(&lock);
        }
        stream->first = work->next;
        free_work(work);
        stream->done++;
        stream->running = false;
    }
}

static int device_holding(uintptr_t address) {
    const uintptr_t offset = address - (uintptr_t)addresses;
    return offset < DEVICES * ARENA ? (int)(offset / ARENA) : -1;
}

EXPORTED char *sim_contents(uintptr_t address) {
    return device_holding(address) < 0 ? (char *)address
                                       : contents + (address - (uintptr_t)addresses);
}

__attribute__((constructor)) static void reserve(void) {
    const int flags = MAP_PRIVATE | MAP_ANON | MAP_NORESERVE;
    addresses = mmap(NULL, (size_t)DEVICES * ARENA, PROT_NONE, flags, -1, 0);
    contents = mmap(NULL, (size_t)DEVICES * ARENA, PROT_READ | PROT_WRITE, flags, -1, 0);
    for (int device = 0; device < DEVICES; device++)
        contexts[device] = (struct CUctx_st){device, new_stream(device, false)};
}

// What the frameworks, and the tests, do to it.

EXPORTED char *sim_arena(int device) {
    return addresses + (size_t)device * ARENA;
}

EXPORTED void sim_pin(int slot, uintptr_t low, uintptr_t high) {
    LOCKED;
    pinned[slot].low = low, pinned[slot].high = high;
}

// Like a green context: it shares the device's memory, and has a default stream of its own.
EXPORTED sw_cu_context sim_new_context(int device) {
    LOCKED;
    static struct CUctx_st others[MAX_STREAMS];
    sw_cu_context context = &others[stream_count];
    *context = (struct CUctx_st){device, new_stream(device, false)};
    return context->legacy->context = context;
}

// Makes it this thread's only context. NULL leaves none.
EXPORTED void sim_use_context(sw_cu_context context) {
    context_depth = (context_stack[0] = context) != NULL;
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
    return (struct CUevent_st){stream->context, stream, stream->graph, stream->queued};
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

// One piece of work on each stream that need not wait for another. False if there was none.
EXPORTED bool sim_step(void) {
    LOCKED;
    bool has_run = false;
    for (Stream *each = streams; each < streams + stream_count; each++) {
        const Work *work = each->first;
        if (!work || each->running || (work->kind == WAIT && work->other->done < work->size))
            continue;
        run_until(each, each->done + 1);
        has_run = true;
    }
    return has_run;
}

static bool still_runs_by_itself(void) {
    LOCKED;
    return runs_by_itself;
}

static void *keep_stepping(void *unused) {
    while (still_runs_by_itself()) {
        if (!sim_step()) sleep_for(2e-5);
    }
    return unused;
}

// A GPU that works on a thread of its own, behind a link of so many bytes a second. 0 ends that.
EXPORTED void sim_run_by_itself(double speed) {
    static pthread_t thread;
    pthread_mutex_lock(&lock);
    const bool did = runs_by_itself, does = runs_by_itself = (link_speed = speed) > 0;
    pthread_mutex_unlock(&lock);
    if (does && !did) pthread_create(&thread, NULL, keep_stepping, NULL);
    if (did && !does) pthread_join(thread, NULL);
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

// Ends the capture on every stream that has joined it, and returns the graph.
EXPORTED Stream *sim_end_capture(Stream *stream) {
    LOCKED;
    Stream *graph = stream->graph;
    for (Stream *each = streams; each < streams + stream_count; each++) {
        if (each->graph != graph) continue;
        if (each->is_unjoined) (void)VIOLATION(CAPTURE_UNJOINED);
        each->graph = NULL, each->is_forked = each->is_unjoined = false;
    }
    return graph;
}

EXPORTED void sim_replay(const Stream *graph, Stream *stream) {
    LOCKED;
    for (const Work *work = graph->first; work; work = work->next)
        enqueue(stream, *work);
}

EXPORTED void sim_destroy_graph(Stream *graph) {
    for (Work *work; (work = graph->first); free_work(work))
        graph->first = work->next;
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
    *context = current_context();
    return 0;
}

EXPORTED sw_cu_result cuCtxGetDevice(int *handle) {
    CALL_IN_CONTEXT;
    *handle = 100 + current_device();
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
    for (Stream *each = streams; each < streams + stream_count; each++) {
        if (each->context == current_context()) run_until(each, each->queued);
    }
    return 0;
}

EXPORTED sw_cu_result cuEventCreate(sw_cu_event *event, unsigned flags) {
    CALL_IN_CONTEXT;
    if (flags != SW_CU_EVENT_DISABLE_TIMING) return VIOLATION(INVALID_VALUE);
    *event = calloc(1, sizeof **event);
    (*event)->context = current_context();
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
    if (event->context != stream->context) return VIOLATION(INVALID_HANDLE);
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

static range *block_holding(range *blocks, uintptr_t address) {
    for (range *each = blocks; each < blocks + MAX_BLOCKS; each++) {
        if (each->low <= address && address < each->high) return each;
    }
    return NULL;
}

EXPORTED sw_cu_result cuPointerGetAttributes(unsigned count, sw_cu_enum *questions, void **answers,
                                             sw_cu_address address) {
    CALL;
    const int device = device_holding(address);
    const range *block = block_holding(pinned, address);
    for (unsigned i = 0; i < count; i++) {
        if (questions[i] == SW_CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
            *(unsigned *)answers[i] = device >= 0 ? 2 : block != NULL;
        else if (questions[i] == SW_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
            *(int *)answers[i] = device >= 0 ? device : 0;
        else if (questions[i] == SW_CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)
            *(sw_cu_address *)answers[i] = block ? block->low : 0;
        else
            *(size_t *)answers[i] = block ? block->high - block->low : 0;
    }
    return 0;
}

#define CALL_THAT_WAITS                                                                            \
    CALL_IN_CONTEXT;                                                                               \
    if (may_not_wait()) return VIOLATION(CAPTURE_UNSUPPORTED)

static void add_block(range *blocks, uintptr_t low, size_t size, size_t *total) {
    range *unused = blocks + TESTS_PINNED;
    while (unused->high) {
        if (++unused == blocks + MAX_BLOCKS) abort();
    }
    *unused = (range){low, low + size};
    *total += size;
}

// Each block lies between pages that cannot be touched, and cannot be touched once it is freed.
enum { GUARD = 64 << 10 };

static sw_cu_result free_block(range *blocks, uintptr_t address, size_t *total) {
    range *block = block_holding(blocks, address);
    if (!block || block->low != address) return VIOLATION(INVALID_VALUE);
    (void)mmap(sim_contents(address), block->high - address, PROT_NONE,
               MAP_PRIVATE | MAP_ANON | MAP_FIXED, -1, 0);
    *total -= block->high - address;
    *block = (range){0};
    return 0;
}

EXPORTED sw_cu_result cuMemAlloc_v2(sw_cu_address *address, size_t size) {
    CALL_THAT_WAITS;
    static size_t used[DEVICES];
    used[current_device()] += (size + 2 * GUARD - 1) / GUARD * GUARD;
    *address = (uintptr_t)sim_arena(current_device() + 1) - used[current_device()];
    mprotect(sim_contents(*address) + (size + GUARD - 1) / GUARD * GUARD, GUARD, PROT_NONE);
    add_block(allocated, *address, size, &sim_allocated_bytes);
    return 0;
}

EXPORTED sw_cu_result cuMemFree_v2(sw_cu_address address) {
    CALL_THAT_WAITS;
    return free_block(allocated, address, &sim_allocated_bytes);
}

EXPORTED sw_cu_result cuMemHostAlloc(void **address, size_t size, unsigned flags) {
    CALL_THAT_WAITS;
    if (flags != SW_CU_MEMHOSTALLOC_PORTABLE) return VIOLATION(INVALID_VALUE);
    *address =
        (char *)mmap(NULL, size + 2 * GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0) + GUARD;
    mprotect(*address, size, PROT_READ | PROT_WRITE);
    add_block(pinned, (uintptr_t)*address, size, &sim_pinned_bytes);
    return 0;
}

EXPORTED sw_cu_result cuMemFreeHost(void *address) {
    CALL_THAT_WAITS;
    return free_block(pinned, (uintptr_t)address, &sim_pinned_bytes);
}

// The PTX is only searched for the kernels' names. What runs is their source, compiled for the
// host.
EXPORTED sw_cu_result cuModuleLoadData(sw_cu_module *module, const void *text) {
    CALL_THAT_WAITS;
    (*module = &modules[current_device()])->text = text;
    return 0;
}

EXPORTED sw_cu_result cuModuleGetFunction(sw_cu_function *function, sw_cu_module module,
                                          const char *name) {
    CALL_THAT_WAITS;
#define AS_NAME(name) "sw_" #name,
    static const char *const names[] = {SW_EACH_KERNEL(AS_NAME)};
    char entry[64];
    snprintf(entry, sizeof entry, ".entry %s(", name);
    for (sw_kernel kernel = 0; kernel < SW_KERNEL_COUNT; kernel++) {
        if (strcmp(name, names[kernel]) || !strstr(module->text, entry)) continue;
        *(*function = &module->functions[kernel]) = (struct CUfunc_st){current_context(), kernel};
        return 0;
    }
    return VIOLATION(NOT_FOUND);
}

EXPORTED sw_cu_result cuLaunchKernel(sw_cu_function function, unsigned blocks, unsigned blocks_y,
                                     unsigned blocks_z, unsigned threads, unsigned threads_y,
                                     unsigned threads_z, unsigned shared_bytes, Stream *stream,
                                     void **parameters, void **extra) {
    CALL_ON(stream);
    if (function->context != stream->context) return VIOLATION(INVALID_HANDLE);
    if (!blocks || blocks > INT32_MAX || threads != SW_BLOCK_THREADS ||
        blocks_y * blocks_z * threads_y * threads_z != 1 || shared_bytes || extra)
        return VIOLATION(INVALID_VALUE);
    sim_launches[function->kernel]++;
    return enqueue(
        stream,
        (Work){.kind = LAUNCH, .size = blocks, .function = function, .parameter = *parameters});
}

static Work copy_work(sw_cu_address to, sw_cu_address from, size_t size) {
    const bool crosses = device_holding(to) != device_holding(from);
    if (crosses) sim_crossed_bytes += size;
    return (Work){.kind = COPY,
                  .to = sim_contents(to),
                  .from = sim_contents(from),
                  .size = size,
                  .crosses = crosses,
                  .queued_at = now()};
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
    if (device_holding(to) != stream->device) return VIOLATION(INVALID_VALUE);
    return enqueue(stream,
                   (Work){.kind = FILL, .to = sim_contents(to), .size = size, .value = value});
}
