// Events are polled. A host function on the stream would stall the stream while it ran, and a
// background thread that waited for one event would hold back the fences of other streams.
#include "fence.h"

#include <stdatomic.h>
#include <time.h>

#include "../platform.h"

enum {
    SECOND = 1000000000,
    PAUSE_NANOSECONDS = 100000,
    MOST_PAUSES = 20, // between two polls of the background thread
    MOST_FAILURES = 100,
    TRACKED_STREAMS = 16,
    // What one stream may hold. The count matters too, since a small view can hold a large block.
    MOST_HELD = 16,
    MOST_BYTES = 64 << 20,
};

#define NEW_WATCHER                                                                                \
    {.lock = PTHREAD_MUTEX_INITIALIZER,                                                            \
     .changed = PTHREAD_COND_INITIALIZER,                                                          \
     .polled = PTHREAD_COND_INITIALIZER}

static struct watcher {
    pthread_mutex_t lock; // never held during a call of the driver
    pthread_cond_t changed, polled;
    sw_fence *first, *last; // in the order of their numbers
    bool started, polling, joining, is_idle, is_join_awaited;
    atomic_bool closed;
    atomic_int pending;
    atomic_size_t pending_bytes;
    _Atomic uint64_t count, given_up;
    _Atomic uint64_t group; // fences that are set with no sharing in between have the same
} watcher = NEW_WATCHER;

static _Thread_local bool is_in_callback;

static void forget_watcher(void) {
    watcher = (struct watcher)NEW_WATCHER;
}

__attribute__((constructor)) static void survive_fork(void) {
    pthread_atfork(NULL, NULL, forget_watcher);
}

static bool is_live(sw_fence *fence) {
    sw_stream_state state;
    sw_error ignored;
    const bool answered = sw_stream_ask(fence->stream, &state, &ignored);
    fence->failures += !answered;
    return answered && state == SW_STREAM_LIVE;
}

static void drop_event(sw_fence *fence) {
    sw_cuda_return_event(fence->stream.device, fence->event);
    fence->event = NULL;
}

// An event that was captured into a graph must never be queried, so a fence waits for the capture
// to end. It asks twice, since another thread may begin one in between.
static void try_to_record(sw_fence *fence) {
    sw_cu_event event;
    sw_error ignored;
    if (fence->event || fence->join || !is_live(fence)) return;
    if (!sw_stream_record(fence->stream, &event, &ignored)) {
        fence->failures++;
        return;
    }
    fence->event = event;
    if (!is_live(fence)) drop_event(fence);
}

static bool has_passed(sw_fence *fence) {
    if (!fence->event) return false;
    const sw_cu_result result = sw_cuda.cuEventQuery(fence->event);
    if (result == SW_CUDA_ERROR_NOT_READY) return false;
    drop_event(fence);
    fence->failures += result != SW_CUDA_SUCCESS;
    return result == SW_CUDA_SUCCESS;
}

// Takes out of the list each fence that is over, and returns the list's new last one.
static sw_fence *sweep(sw_fence **link) {
    // Whatever follows a waiting fence on its stream waits too, and need not be asked.
    sw_stream busy[TRACKED_STREAMS];
    int busy_count = 0;
    sw_fence *last = NULL;
    for (sw_fence *fence; (fence = *link);) {
        bool is_behind = false;
        for (int i = 0; i < busy_count; i++)
            is_behind |= sw_same_stream(busy[i], fence->stream);
        try_to_record(fence);
        const bool may_leave = !fence->users;
        const bool passed = may_leave && !is_behind && has_passed(fence);
        if (passed || (may_leave && !fence->event && fence->failures >= MOST_FAILURES)) {
            *link = fence->next;
            watcher.pending_bytes -= fence->size;
            watcher.given_up += !passed;
            if (passed) fence->passed(fence);
            watcher.pending--;
            continue;
        }
        if (!is_behind && fence->event && busy_count < TRACKED_STREAMS)
            busy[busy_count++] = fence->stream;
        last = fence;
        link = &fence->next;
    }
    return last;
}

void sw_fences_poll(void) {
    if (!watcher.pending || is_in_callback) return;
    pthread_mutex_lock(&watcher.lock);
    sw_fence *first = watcher.first, *last = watcher.last;
    const bool is_turn = first && !watcher.polling && !watcher.closed;
    if (is_turn) watcher.first = watcher.last = NULL, watcher.polling = true;
    pthread_mutex_unlock(&watcher.lock);
    if (!is_turn) return;

    sw_cu_enum mode;
    if (sw_cuda_relax(&mode)) {
        is_in_callback = true;
        last = sweep(&first);
        is_in_callback = false;
        sw_cuda_restore(mode);
    }
    pthread_mutex_lock(&watcher.lock);
    if (first) {
        last->next = watcher.first;
        watcher.first = first;
        if (!watcher.last) watcher.last = last;
    }
    watcher.polling = false;
    pthread_cond_broadcast(&watcher.polled);
    pthread_mutex_unlock(&watcher.lock);
}

// Takes the lock, at a moment when every pending fence is in the list.
static void lock_list(void) {
    pthread_mutex_lock(&watcher.lock);
    while (watcher.polling)
        pthread_cond_wait(&watcher.polled, &watcher.lock);
}

// One join covers every fence that was set on its stream before it began. Returns the number of the
// fence that it was made for, or 0 if none above `after` needs one.
static uint64_t join_next(uint64_t after) {
    lock_list();
    sw_fence *fence = watcher.closed ? NULL : watcher.first;
    while (fence && !(fence->join && fence->number > after))
        fence = fence->next;
    const uint64_t newest = watcher.count;
    if (fence) fence->users++;
    watcher.joining = fence;
    pthread_mutex_unlock(&watcher.lock);
    if (!fence) return 0;

    sw_cu_enum mode;
    bool joined = sw_cuda_relax(&mode);
    if (joined) {
        is_in_callback = true;
        joined = fence->join(fence);
        is_in_callback = false;
        sw_cuda_restore(mode);
    }
    if (!joined) sw_sleep(MOST_PAUSES * PAUSE_NANOSECONDS); // time for its cause to pass
    lock_list();
    for (sw_fence *each = fence; each && each->number <= newest; each = each->next) {
        if (!each->join || !sw_same_stream(each->stream, fence->stream)) continue;
        each->failures += !joined;
        if (joined) each->join = NULL;
    }
    const uint64_t number = fence->number;
    fence->users--;
    watcher.joining = false;
    pthread_cond_broadcast(&watcher.polled);
    pthread_mutex_unlock(&watcher.lock);
    return number;
}

// Under the lock. It ends early for a thread that is waiting for a join.
static void pause_for(long nanoseconds) {
    struct timespec end;
    clock_gettime(CLOCK_REALTIME, &end);
    end.tv_sec += (end.tv_nsec + nanoseconds) / SECOND;
    end.tv_nsec = (end.tv_nsec + nanoseconds) % SECOND;
    if (!watcher.is_join_awaited) pthread_cond_timedwait(&watcher.changed, &watcher.lock, &end);
    watcher.is_join_awaited = false;
}

static void *watch(void *unused) {
    for (int pauses = 0;; sw_fences_poll()) {
        pthread_mutex_lock(&watcher.lock);
        for (; !watcher.pending || watcher.closed; pauses = 0) {
            watcher.is_idle = true;
            pthread_cond_wait(&watcher.changed, &watcher.lock);
        }
        watcher.is_idle = false;
        pauses += pauses < MOST_PAUSES;
        pause_for(pauses * PAUSE_NANOSECONDS);
        pthread_mutex_unlock(&watcher.lock);
        const uint64_t newest = watcher.count;
        for (uint64_t joined = 0; joined < newest && (joined = join_next(joined));) {
        }
    }
    return unused;
}

void sw_fence_set(sw_fence *fence) {
    if (watcher.closed) return;
    fence->event = NULL;
    fence->failures = 0;
    fence->users = 0;
    fence->next = NULL;
    fence->group = watcher.group;
    try_to_record(fence);

    pthread_mutex_lock(&watcher.lock);
    watcher.pending++;
    watcher.pending_bytes += fence->size;
    fence->number = ++watcher.count;
    *(watcher.last ? &watcher.last->next : &watcher.first) = fence;
    watcher.last = fence;
    if (!watcher.started) watcher.started = sw_start_thread(watch, "strideway-cuda");
    if (watcher.is_idle) pthread_cond_broadcast(&watcher.changed);
    pthread_mutex_unlock(&watcher.lock);
}

// Only the background thread joins, since the caller's may be in any state of the consumer's.
static bool wait_for_join(sw_error *error) {
    const bool has_thread = watcher.started;
    watcher.is_join_awaited = true;
    pthread_cond_broadcast(&watcher.changed);
    if (has_thread) pthread_cond_wait(&watcher.polled, &watcher.lock);
    pthread_mutex_unlock(&watcher.lock);
    return has_thread || sw_fail_as(error, SW_ERROR_CUDA_DRIVER, "no thread could be started");
}

// Gives up the list's lock, and waits for one of its fences to pass, or at least to get on.
static bool wait_for(sw_fence *fence, sw_error *error) {
    if (fence->join) return wait_for_join(error);
    const sw_cu_event event = fence->event;
    fence->users++;
    pthread_mutex_unlock(&watcher.lock);

    sw_stream_state state = SW_STREAM_LIVE;
    const bool waited = event ? sw_event_finish(fence->stream.device, event, error)
                              : sw_stream_ask(fence->stream, &state, error);
    fence->users--;
    if (waited && state != SW_STREAM_LIVE)
        return sw_fail_as(error, SW_ERROR_GRAPH_CAPTURE,
                          "a dropped result's stream cannot be waited for while a graph is "
                          "captured");
    sw_fences_poll();
    return waited;
}

bool sw_fences_may_be_over_limit(sw_stream stream) {
    // Nothing can have grown since this thread last looked, as between the leaves of a tree.
    static _Thread_local struct {
        sw_stream stream;
        uint64_t count;
    } seen;
    const uint64_t count = watcher.count;
    if (seen.count == count && sw_same_stream(seen.stream, stream)) return false;
    seen.count = count, seen.stream = stream;
    watcher.group++;
    return !is_in_callback && (watcher.pending > MOST_HELD || watcher.pending_bytes > MOST_BYTES);
}

// The stream's oldest fence, if those before its latest group are over the limit.
static sw_fence *oldest_over_limit(sw_stream stream, uint64_t newest) {
    sw_fence *oldest = NULL;
    size_t count = 0, bytes = 0;
    uint64_t group = 0;
    for (sw_fence *each = watcher.first; each && each->number <= newest; each = each->next) {
        if (!sw_same_stream(each->stream, stream)) continue;
        if (each->group != group && (count > MOST_HELD || bytes > MOST_BYTES)) return oldest;
        if (!oldest) oldest = each;
        count++, bytes += each->size, group = each->group;
    }
    return NULL;
}

void sw_fences_wait_for_limit(sw_stream stream) {
    const uint64_t newest = watcher.count;
    sw_stream_state state;
    sw_error ignored; // to hold more is safe
    if (!sw_stream_ask(stream, &state, &ignored) || state != SW_STREAM_LIVE) return;
    sw_fence *oldest;
    do {
        lock_list();
        oldest = watcher.closed ? NULL : oldest_over_limit(stream, newest);
    } while (oldest && wait_for(oldest, &ignored));
    if (!oldest) pthread_mutex_unlock(&watcher.lock);
}

bool sw_fences_finish(sw_error *error) {
    const uint64_t newest = watcher.count, given_up = watcher.given_up;
    for (;;) {
        lock_list();
        if (watcher.closed || !watcher.first || watcher.first->number > newest) break;
        if (!wait_for(watcher.first, error)) return false;
    }
    pthread_mutex_unlock(&watcher.lock);
    return watcher.given_up == given_up ||
           sw_fail_as(error, SW_ERROR_CUDA_DRIVER,
                      "a stream could not be waited for, so the memory that it uses is kept");
}

bool sw_fences_are_calling(void) {
    return is_in_callback;
}

int sw_fences_pending(void) {
    return watcher.pending;
}

void sw_fences_close(void) {
    pthread_mutex_lock(&watcher.lock);
    watcher.closed = true;
    pthread_cond_broadcast(&watcher.polled);
    while (watcher.polling || watcher.joining)
        pthread_cond_wait(&watcher.polled, &watcher.lock);
    pthread_mutex_unlock(&watcher.lock);
}
