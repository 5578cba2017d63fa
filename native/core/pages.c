// Faulting in 4 KiB pages costs several times more than copying into them, so these are huge pages.
// Blocks are cut side by side from an arena: rounding each up to whole huge pages would waste up
// to half of a model's weights.
#include "pages.h"

#include "platform.h"

enum {
    ARENA_SIZE = 64 << 20, // beyond the block that it is mapped for
    MOST_RUNS = 512,
    IDLE_NANOSECONDS = 1000000000,
    LARGEST_WARM_STREAK = 16 << 20,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sw_pages arena; // the part not yet handed out
static size_t streak;  // the bytes taken since any were given back

static struct {
    sw_pages runs[MOST_RUNS]; // no two of which are neighbours
    int count;
    size_t bytes, limit;
    size_t unneeded; // the least that `bytes` has been since the trimmer last looked
    bool has_trimmer;
} cache;

// Takes `size` bytes from the start of a run, or from its end.
static sw_pages cut_run(int index, size_t size, bool from_end) {
    sw_pages *run = &cache.runs[index];
    const sw_pages part = {run->start + (from_end ? run->size - size : 0), size};
    if (!from_end) run->start += size;
    if (!(run->size -= size)) *run = cache.runs[--cache.count];
    cache.bytes -= size;
    return part;
}

// The smallest run that holds `size` bytes at an aligned start, or -1.
static int best_fit(size_t size, size_t alignment) {
    int best = -1;
    for (int i = 0; i < cache.count; i++) {
        const sw_pages run = cache.runs[i];
        if (run.size >= size && (uintptr_t)run.start % alignment == 0 &&
            (best < 0 || run.size < cache.runs[best].size))
            best = i;
    }
    return best;
}

static int run_ending_at(const char *address) {
    int index = cache.count;
    while (index-- && cache.runs[index].start + cache.runs[index].size != address) {
    }
    return index;
}

// Returns `bytes` to the system, or all that there are. Small runs are of least use, and go first.
static void evict(size_t bytes) {
    const size_t page = sw_page_size();
    for (bytes = (bytes + page - 1) & ~(page - 1); bytes && cache.count;) {
        const int index = best_fit(1, 1);
        const size_t size = cache.runs[index].size;
        const sw_pages part = cut_run(index, size < bytes ? size : bytes, true);
        sw_unmap_huge_pages(part.start, part.size);
        bytes -= part.size;
    }
}

static void *trim(void *unused) {
    for (bool more = true; more;) {
        sw_sleep(IDLE_NANOSECONDS);
        pthread_mutex_lock(&lock);
        evict(cache.unneeded);
        cache.unneeded = cache.bytes;
        more = cache.has_trimmer = cache.bytes > 0;
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

static char *map_huge(size_t size, size_t alignment) {
    char *start = sw_map(size, alignment > SW_HUGE_PAGE ? alignment : SW_HUGE_PAGE);
    if (start) sw_advise_huge_pages(start, size);
    return start;
}

// A freed run just before the arena's rest is extended, so a block that grows pays only for that.
static char *cut_arena(size_t size) {
    const int last = run_ending_at(arena.start);
    const size_t reused = last < 0 ? 0 : cache.runs[last].size, missing = size - reused;
    if (arena.size >= missing) {
        char *start = reused ? cut_run(last, reused, false).start : arena.start;
        arena = (sw_pages){arena.start + missing, arena.size - missing};
        evict(missing);
        return start;
    }
    evict(size);
    sw_unmap_huge_pages(arena.start, arena.size);
    char *start = map_huge(size + ARENA_SIZE, 1);
    arena = start ? (sw_pages){start + size, ARENA_SIZE} : (sw_pages){0};
    return start;
}

sw_pages sw_pages_take(size_t size, size_t alignment, bool zeroed, bool *cold) {
    const size_t page = sw_page_size();
    size = size ? (size + page - 1) & ~(page - 1) : page;
    pthread_mutex_lock(&lock);
    const int fit = zeroed ? -1 : best_fit(size, alignment);
    char *start = fit >= 0                       ? cut_run(fit, size, false).start
                  : !zeroed && alignment <= page ? cut_arena(size)
                                                 : NULL;
    if (!start) {
        evict(size);
        start = map_huge(size, alignment);
    }
    if (cache.unneeded > cache.bytes) cache.unneeded = cache.bytes;
    *cold = fit >= 0 && streak > LARGEST_WARM_STREAK;
    if (start) streak += size;
    pthread_mutex_unlock(&lock);
    return (sw_pages){start, size};
}

static void keep(sw_pages pages) {
    for (int i = cache.count; i--;) {
        const sw_pages run = cache.runs[i];
        if (run.start + run.size != pages.start && pages.start + pages.size != run.start) continue;
        cut_run(i, run.size, false);
        pages =
            (sw_pages){run.start < pages.start ? run.start : pages.start, run.size + pages.size};
    }
    if (cache.count == MOST_RUNS) evict(cache.runs[best_fit(1, 1)].size);
    cache.runs[cache.count++] = pages;
    cache.bytes += pages.size;
    if (cache.bytes > cache.limit) evict(cache.bytes - cache.limit);
}

void sw_pages_give(sw_pages pages) {
    pthread_mutex_lock(&lock);
    streak = 0;
    const bool fits = pages.size <= cache.limit;
    if (fits && !cache.has_trimmer) cache.has_trimmer = sw_start_thread(trim, "strideway-trim");
    const bool kept = fits && cache.has_trimmer;
    if (kept) keep(pages);
    pthread_mutex_unlock(&lock);
    if (!kept) sw_unmap_huge_pages(pages.start, pages.size);
}

void sw_pages_limit_cache(size_t bytes) {
    pthread_mutex_lock(&lock);
    cache.limit = bytes;
    if (cache.bytes > bytes) evict(cache.bytes - bytes);
    pthread_mutex_unlock(&lock);
}

size_t sw_pages_cached(void) {
    pthread_mutex_lock(&lock);
    const size_t bytes = cache.bytes;
    pthread_mutex_unlock(&lock);
    return bytes;
}

static void before_fork(void) {
    pthread_mutex_lock(&lock);
}

static void in_parent(void) {
    pthread_mutex_unlock(&lock);
}

// While the child maps the cached pages too, whoever writes to one must first copy it.
static void in_child(void) {
    for (; cache.count; cache.count--)
        sw_unmap(cache.runs[cache.count - 1].start, cache.runs[cache.count - 1].size);
    cache.bytes = cache.unneeded = 0;
    cache.has_trimmer = false;
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void survive_fork(void) {
    pthread_atfork(before_fork, in_parent, in_child);
}
