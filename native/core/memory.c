// Faulting in fresh 4 KiB pages costs several times more than copying into them. So large blocks
// come from huge pages. Blocks of a few megabytes, the size of a model's weights, are cut side by
// side from one arena: rounding each up to whole huge pages would waste up to half. The last few
// to be freed are kept, as malloc keeps them, so that a loop copies into warm memory.
#include "memory.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "platform.h"

enum {
    SMALLEST_MAPPED = 512 << 10,
    LARGEST_IN_ARENA = 32 << 20,
    ARENA_SIZE = 64 << 20,
    SPARE_BYTES = 32 << 20,
    SPARE_COUNT = 8,
    SMALLEST_CHECKED = 256 << 20, // against the machine's memory, which takes microseconds to ask
};

typedef struct {
    char *start;
    size_t size;
} page_run;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static page_run arena;               // the part not yet handed out
static page_run spares[SPARE_COUNT]; // oldest first
static int spare_count;
static size_t spare_bytes;
static atomic_long successes_left = -1;

long sw_fail_allocation_after(long successes) {
    return atomic_exchange(&successes_left, successes);
}

static bool must_fail(void) {
    return atomic_load_explicit(&successes_left, memory_order_relaxed) >= 0 &&
           atomic_fetch_sub(&successes_left, 1) == 0;
}

void *sw_malloc(size_t size) {
    return must_fail() ? NULL : malloc(size);
}

static void take_lock(void) {
    pthread_mutex_lock(&lock);
}

static void drop_lock(void) {
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void survive_fork(void) {
    pthread_atfork(take_lock, drop_lock, drop_lock);
}

static page_run remove_spare(int index) {
    const page_run run = spares[index];
    memmove(&spares[index], &spares[index + 1], (size_t)(--spare_count - index) * sizeof run);
    spare_bytes -= run.size;
    return run;
}

static char *map_huge(size_t size, size_t alignment) {
    char *start = sw_map(size, alignment > SW_HUGE_PAGE ? alignment : SW_HUGE_PAGE);
    if (start) sw_advise_huge_pages(start, size);
    return start;
}

static char *reuse_or_cut(size_t size) {
    for (int i = spare_count; i--;) {
        if (spares[i].size == size) return remove_spare(i).start;
    }
    if (arena.size < size) {
        char *fresh = map_huge(ARENA_SIZE, SW_HUGE_PAGE);
        if (!fresh) return NULL;
        sw_unmap(arena.start, arena.size);
        arena = (page_run){fresh, ARENA_SIZE};
    }
    char *start = arena.start;
    arena = (page_run){start + size, arena.size - size};
    return start;
}

bool sw_block_allocate(sw_block *block, size_t size, size_t alignment, bool zeroed) {
    if (must_fail() || size > PTRDIFF_MAX || alignment > PTRDIFF_MAX / 2) return false;
    if (size < SMALLEST_MAPPED && alignment < SMALLEST_MAPPED) {
        char *base = zeroed ? calloc(1, size + alignment) : malloc(size + alignment);
        if (!base) return false;
        *block = (sw_block){base + (-(uintptr_t)base & (alignment - 1)), base, 0};
        return true;
    }
    if (!zeroed && size >= SMALLEST_CHECKED && size > sw_memory_limit()) return false;

    const size_t page = sw_page_size(), mapped = size ? (size + page - 1) & ~(page - 1) : page;
    char *start = NULL;
    if (!zeroed && mapped <= LARGEST_IN_ARENA && alignment <= page) {
        take_lock();
        start = reuse_or_cut(mapped);
        drop_lock();
    }
    if (!start) start = map_huge(mapped, alignment);
    *block = (sw_block){start, start, mapped};
    return start != NULL;
}

void sw_block_free(const sw_block *block) {
    if (!block->mapped) {
        free(block->base);
    } else if (block->mapped >= SPARE_BYTES) {
        sw_unmap(block->base, block->mapped);
    } else {
        take_lock();
        while (spare_count == SPARE_COUNT || spare_bytes + block->mapped > SPARE_BYTES) {
            const page_run oldest = remove_spare(0);
            sw_unmap(oldest.start, oldest.size);
        }
        spares[spare_count++] = (page_run){block->base, block->mapped};
        spare_bytes += block->mapped;
        drop_lock();
    }
}
