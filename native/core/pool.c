#include "pool.h"

#include <stdatomic.h>
#include <string.h>

#include "platform.h"

// Waking a thread takes tens of microseconds, so a short wait is spent awake.
enum { SPIN_NANOSECONDS = 200000 };

// Each seat starts on its own stretch, so that two threads seldom fault in the same huge page.
typedef struct {
    _Alignas(64) atomic_int_least64_t next;
    int64_t end;
} stretch;

typedef struct {
    sw_task task;
    void *context;
    int64_t grain;
    int threads;
    sw_affinity affinity;
    stretch stretches[SW_MAX_THREADS];
} job;

static struct pool {
    pthread_mutex_t lock;
    pthread_cond_t posted, finished;
    job *current;
    int workers;
    int callers_core;
    atomic_int free_seats, working; // written under the lock
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER,
          .posted = PTHREAD_COND_INITIALIZER,
          .finished = PTHREAD_COND_INITIALIZER};

static void forget_workers(void) {
    pool = (struct pool){.lock = PTHREAD_MUTEX_INITIALIZER,
                         .posted = PTHREAD_COND_INITIALIZER,
                         .finished = PTHREAD_COND_INITIALIZER};
}

__attribute__((constructor)) static void survive_fork(void) {
    pthread_atfork(NULL, NULL, forget_workers);
}

bool sw_pool_is_in_demand(void) {
    static atomic_int_least64_t last_asked;
    const int64_t now = sw_nanoseconds();
    return now - atomic_exchange(&last_asked, now) < SPIN_NANOSECONDS;
}

static atomic_int last_cores;

int sw_pool_cores(bool recent) {
    const int known = atomic_load_explicit(&last_cores, memory_order_relaxed);
    if (recent && known > 1) return known;
    sw_affinity affinity;
    sw_get_affinity(&affinity);
    return affinity.count;
}

static void take_part(job *work, int seat) {
    for (int i = 0; i < work->threads; i++) {
        stretch *part = &work->stretches[(seat + i) % work->threads];
        int64_t begin;
        while ((begin = atomic_fetch_add(&part->next, work->grain)) < part->end) {
            const int64_t end = begin + work->grain;
            work->task(work->context, seat, begin, end < part->end ? end : part->end);
        }
    }
}

static bool lock_if(atomic_int *counter, bool zero) {
    if (pthread_mutex_trylock(&pool.lock)) return false;
    if ((*counter == 0) == zero) return true;
    pthread_mutex_unlock(&pool.lock);
    return false;
}

// Returns with the lock held, once `counter` is zero or not, as asked.
static void lock_when(atomic_int *counter, bool zero, pthread_cond_t *changed) {
    const int64_t deadline = sw_nanoseconds() + SPIN_NANOSECONDS;
    bool locked = false;
    while (!locked && sw_nanoseconds() < deadline)
        locked = (*counter == 0) == zero && lock_if(counter, zero);
    if (!locked) pthread_mutex_lock(&pool.lock);
    while ((*counter == 0) != zero)
        pthread_cond_wait(changed, &pool.lock);
}

static void *serve(void *unused) {
    sw_affinity affinity = {0};
    for (bool has_moved = false;;) {
        lock_when(&pool.free_seats, false, &pool.posted);
        // Linux wakes a thread on its waker's core if the others look busy, and leaves it there.
        if (!has_moved && pool.callers_core >= 0 && pool.callers_core == sw_current_core()) {
            const int core = pool.callers_core;
            affinity = pool.current->affinity;
            pthread_mutex_unlock(&pool.lock);
            sw_leave_core(&affinity, core);
            has_moved = true;
            continue;
        }
        has_moved = false;
        job *work = pool.current;
        const int seat = pool.free_seats--;
        pool.working++;
        pthread_mutex_unlock(&pool.lock);

        if (memcmp(affinity.mask, work->affinity.mask, sizeof affinity.mask)) {
            affinity = work->affinity;
            sw_set_affinity(&affinity);
        }
        take_part(work, seat);

        pthread_mutex_lock(&pool.lock);
        pool.free_seats = 0; // nothing is left for a latecomer
        if (--pool.working == 0) pthread_cond_signal(&pool.finished);
        pthread_mutex_unlock(&pool.lock);
    }
    return unused;
}

static bool post(job *work) {
    pthread_mutex_lock(&pool.lock);
    const bool idle = !pool.current;
    if (idle) {
        while (pool.workers < work->threads - 1 && sw_start_thread(serve, "strideway-copy"))
            pool.workers++;
        pool.current = work;
        pool.callers_core = sw_current_core();
        pool.free_seats = work->threads - 1;
    }
    pthread_mutex_unlock(&pool.lock);
    for (int i = 1; idle && i < work->threads; i++)
        pthread_cond_signal(&pool.posted);
    return idle;
}

// A worker that comes meanwhile finds nothing to do, and leaves.
static void withdraw(void) {
    lock_when(&pool.working, true, &pool.finished);
    pool.free_seats = 0;
    pool.current = NULL;
    pthread_mutex_unlock(&pool.lock);
}

void sw_parallel_for(sw_task task, void *context, int64_t count, int64_t grain, int threads) {
    if (threads < 2) {
        task(context, 0, 0, count);
        return;
    }
    job work; // mostly stretches that stay unused, so it is not cleared
    work.task = task;
    work.context = context;
    work.grain = grain;
    work.threads = threads;
    sw_get_affinity(&work.affinity);
    atomic_store_explicit(&last_cores, work.affinity.count, memory_order_relaxed);
    const int64_t share = count / threads;
    for (int seat = 0; seat < threads; seat++) {
        atomic_init(&work.stretches[seat].next, share * seat);
        work.stretches[seat].end = seat == threads - 1 ? count : share * (seat + 1);
    }
    const bool posted = post(&work);
    take_part(&work, 0);
    if (posted) withdraw();
}
