// The pool, the engine, the allocator and the release queue, used from several threads at once,
// and in children that are forked meanwhile.
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"
#include "core/memory.h"
#include "core/pages.h"
#include "core/platform.h"
#include "core/pool.h"
#include "core/queue.h"
#include "permutation.h"

enum { CALLERS = 4, TURNS = 300, ITEMS = 1000, SEATS = 5, FORKS = 10 };

typedef struct {
    int visits[ITEMS], by_seat[SEATS]; // plain integers, so that the sanitizer sees any race
} tally;

static atomic_int released;

static void visit(void *context, int seat, int64_t begin, int64_t end) {
    tally *counts = context;
    for (int64_t item = begin; item < end; item++)
        counts->visits[item]++, counts->by_seat[seat]++;
}

static void drain(void) {
    for (sw_queued *item = sw_queue_take(), *next; item; item = next) {
        next = item->next;
        free(item);
        released++;
    }
}

static void *call(void *number) {
    for (int turn = 0; turn < TURNS; turn++) {
        tally counts = {0};
        const int count = turn * 37 % ITEMS;
        sw_parallel_for(visit, &counts, count, turn % 7 + 1, turn % SEATS + 1);
        for (int item = 0; item < ITEMS; item++)
            CHECK(counts.visits[item] == (item < count));

        if (turn % 20 == 0) play_permutations((uintptr_t)number * TURNS + turn, 1);

        sw_block block;
        CHECK(sw_block_allocate(&block, (size_t)(turn % 2 + 1) << 20, 64, false));
        *(int *)block.data = turn;
        sw_queue_push(malloc(sizeof(sw_queued)));
        sw_queue_wake();
        if (turn % 50 == 0) drain();
        CHECK(*(int *)block.data == turn);
        sw_block_free(&block);
    }
    return NULL;
}

static void work_in_a_child(int seed) {
    const pid_t child = fork();
    if (!child) {
        alarm(60);
        CHECK(!sw_pages_cached());
        sw_block block;
        CHECK(sw_block_allocate(&block, 1 << 20, 64, false));
        *(int *)block.data = seed;
        sw_block_free(&block);
        play_permutations(seed, 2);
        _exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

int main(void) {
    sw_pages_limit_cache(5 << 20);
    sw_queue_open(drain);
    pthread_t callers[CALLERS];
    for (int i = 0; i < CALLERS; i++)
        CHECK(!pthread_create(&callers[i], NULL, call, (void *)(uintptr_t)i));
    for (int i = 0; FORKS_WHILE_BUSY && i < FORKS; i++)
        work_in_a_child(i);
    for (int i = 0; i < CALLERS; i++)
        pthread_join(callers[i], NULL);
    for (int waits = 0; released < CALLERS * TURNS; waits++) {
        CHECK(waits < 30000);
        sw_sleep(1000000);
    }
    if (FORKS_WHEN_IDLE) work_in_a_child(FORKS);

    static sw_queued late;
    sw_queue_close();
    sw_queue_push(&late);
    sw_queue_wake();
    sw_sleep(20000000);
    CHECK(sw_queue_take() == &late);
}
