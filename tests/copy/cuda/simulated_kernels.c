// Each block gets shared memory that is full of rubbish. Its threads take turns, each running as
// far as it can, which is as far out of step as a GPU may let them get. An access that a GPU would
// fault on ends the process.
#include "simulated_kernels.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "host_primitives.h"

typedef struct {
    void (*kernel)(const sw_launch *);
    const sw_launch *launch;
    device_memory memory;
    uint32_t number, *shared;
    bool has_threads, is_released;
    int arrived;
    pthread_mutex_t lock;
    pthread_cond_t released;
} block;

typedef struct {
    block *block;
    uint32_t number;
} thread;

static _Thread_local thread running;

static void fault(const char *what) {
    fprintf(stderr, "simulated GPU: %s\n", what);
    abort();
}

static inline void *global(uint64_t address, uint64_t size) {
    const device_memory *memory = &running.block->memory;
    if (address % size) fault("misaligned address");
    if (address - memory->addresses >= memory->size) fault("illegal address");
    return memory->contents + (address - memory->addresses);
}

// A thread that takes turns has no stack to wait on. It leaves, and is run again from the start
// when all have arrived; that repeats its writes to shared memory, and changes nothing.
static bool passes_barrier(block *self) {
    if (!self->has_threads) return self->is_released || (self->arrived++, false);
    pthread_mutex_lock(&self->lock);
    if (++self->arrived == SW_BLOCK_THREADS) pthread_cond_broadcast(&self->released);
    while (self->arrived < SW_BLOCK_THREADS)
        pthread_cond_wait(&self->released, &self->lock);
    pthread_mutex_unlock(&self->lock);
    return true;
}

static void keep_least(uint64_t *least, uint64_t value) {
    uint64_t seen = __atomic_load_n(least, __ATOMIC_RELAXED);
    while (value < seen && !__atomic_compare_exchange_n(least, &seen, value, true, __ATOMIC_RELAXED,
                                                        __ATOMIC_RELAXED)) {
    }
}

#define ENTRY(name)
#define THREAD running.number
#define BLOCK running.block->number
#define SHARED_TILE(name) uint32_t *name = running.block->shared
#define BARRIER()                                                                                  \
    if (!passes_barrier(running.block)) return
#define GLOBAL(type, address) (*(type *)global(address, sizeof(type)))
#define PEEK(address) __atomic_load_n(&GLOBAL(uint64_t, address), __ATOMIC_RELAXED)
#define KEEP_LEAST(address, value) keep_least(&GLOBAL(uint64_t, address), value)
#define load_constant(address) GLOBAL(const uint64_t, address)

// Some tests name the translated PTX instead, or a copy with a fault in it.
#ifndef KERNELS
#define KERNELS "core/cuda/kernels/kernels.cu"
#endif
#include KERNELS

static void *run_thread(void *self) {
    running = *(thread *)self;
    running.block->kernel(running.block->launch);
    return NULL;
}

static void run_at_once(block *self) {
    pthread_t handles[SW_BLOCK_THREADS];
    thread threads[SW_BLOCK_THREADS];
    for (uint32_t i = 0; i < SW_BLOCK_THREADS; i++) {
        threads[i] = (thread){self, i};
        if (pthread_create(&handles[i], NULL, run_thread, &threads[i])) fault("no threads");
    }
    for (uint32_t i = 0; i < SW_BLOCK_THREADS; i++)
        pthread_join(handles[i], NULL);
}

static void run_in_turns(block *self) {
    for (uint32_t i = 0; i < SW_BLOCK_THREADS; i++)
        run_thread(&(thread){self, (i * 77 + self->number) % SW_BLOCK_THREADS});
}

void run_kernel(sw_kernel kernel, unsigned blocks, const sw_launch *launch, device_memory memory,
                bool has_threads) {
#define AS_FUNCTION(name) copy_##name,
    static void (*const kernels[])(const sw_launch *) = {SW_EACH_KERNEL(AS_FUNCTION)};
    uint32_t shared[SW_TILE_WORDS];
    block each = {kernels[kernel],
                  launch,
                  memory,
                  blocks,
                  shared,
                  has_threads,
                  .lock = PTHREAD_MUTEX_INITIALIZER,
                  .released = PTHREAD_COND_INITIALIZER};
    while (each.number--) { // from the last, since nothing may depend on their order
        if (kernel == SW_KERNEL_tiles) memset(shared, 0xCD, sizeof shared);
        each.arrived = 0, each.is_released = false;
        (has_threads ? run_at_once : run_in_turns)(&each);
        if (each.arrived % SW_BLOCK_THREADS) fault("only some threads reached a barrier");
        each.is_released = true;
        if (each.arrived && !has_threads) run_in_turns(&each);
    }
}
