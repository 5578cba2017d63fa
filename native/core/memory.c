#include "memory.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "pages.h"
#include "platform.h"

enum {
    SMALLEST_MAPPED = 512 << 10,
    SMALLEST_CHECKED = 256 << 20, // against the machine's memory, which takes microseconds to ask
};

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

bool sw_block_allocate(sw_block *block, size_t size, size_t alignment, bool zeroed) {
    if (must_fail() || size > PTRDIFF_MAX || alignment > PTRDIFF_MAX / 2) return false;
    if (size < SMALLEST_MAPPED && alignment < SMALLEST_MAPPED) {
        char *base = zeroed ? calloc(1, size + alignment) : malloc(size + alignment);
        if (!base) return false;
        *block = (sw_block){base + (-(uintptr_t)base & (alignment - 1)), base, 0, false};
        return true;
    }
    if (!zeroed && size >= SMALLEST_CHECKED && size > sw_memory_limit()) return false;

    bool cold;
    const sw_pages pages = sw_pages_take(size, alignment, zeroed, &cold);
    *block = (sw_block){pages.start, pages.start, pages.size, cold};
    return pages.start != NULL;
}

void sw_block_free(const sw_block *block) {
    if (block->mapped)
        sw_pages_give((sw_pages){block->base, block->mapped});
    else
        free(block->base);
}
