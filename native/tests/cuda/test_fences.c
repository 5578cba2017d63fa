// Ordering, fences and waits for them from several threads at once, on the simulated driver.
#include <stdatomic.h>

#include "core/cuda/fence.h"
#include "simulation.h"

enum { CALLERS = 4, TURNS = 500 };

typedef struct {
    sw_fence fence;
    sw_stream working; // the fence's own stream, or one that `join` must make it wait for
    char byte;         // which queued work zeroes
} watched;

static atomic_int passed;

static void check_and_free(sw_fence *fence) {
    CHECK(((watched *)fence)->byte == 0);
    free(fence);
    passed++;
}

static bool join(sw_fence *fence) {
    sw_error error;
    return sw_stream_order(((watched *)fence)->working, fence->stream, &error);
}

static void *call(void *number) {
    const int device = (int)(intptr_t)number % 2;
    const sw_stream producer = {device, sim.new_stream(device, 0)};
    const sw_stream consumer = {device, sim.new_stream(device, 0)};
    sw_error error;
    for (int turn = 1; turn <= TURNS; turn++) {
        watched *item = malloc(sizeof *item);
        const bool is_hidden = (intptr_t)number < 2;
        const sw_fence fence = {
            .stream = consumer, .passed = check_and_free, .join = is_hidden ? join : NULL};
        *item = (watched){fence, producer, 1};
        if (sw_fences_may_be_over_limit(consumer)) sw_fences_wait_for_limit(consumer);
        CHECK(sw_stream_copy(producer, (uintptr_t)&item->byte, (uintptr_t)sim.arena(device), device,
                             1, &error));
        CHECK(is_hidden || sw_stream_order(producer, consumer, &error));
        sw_fence_set(&item->fence);
        if (turn % 100 == 0) CHECK(sw_fences_finish(&error));
    }
    return NULL;
}

int main(int count, char **arguments) {
    simulate(count, arguments);

    pthread_t callers[CALLERS];
    for (intptr_t i = 0; i < CALLERS; i++)
        CHECK(!pthread_create(&callers[i], NULL, call, (void *)i));
    for (int i = 0; i < CALLERS; i++)
        pthread_join(callers[i], NULL);
    CHECK(!sw_fences_pending());
    sw_fences_close();
    CHECK(passed == CALLERS * TURNS);
}
