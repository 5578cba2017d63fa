// Pages for large blocks, and a cache of those that have been freed.
//
// New pages cost as much as the copy that fills them, so freed ones are kept for the next block.
// The cache stays within its limit, gives up as much as is mapped anew so that it never raises the
// peak, and returns to the system whatever has not been needed for a second.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    char *start;
    size_t size; // a multiple of the page size
} sw_pages;

// `start` is NULL on failure. `cold` receives whether these are used pages that the processor's
// caches are unlikely to hold.
sw_pages sw_pages_take(size_t size, size_t alignment, bool zeroed, bool *cold);
void sw_pages_give(sw_pages pages);

// The limit starts at 0.
void sw_pages_limit_cache(size_t bytes);
size_t sw_pages_cached(void);
