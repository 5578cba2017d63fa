// Aligned memory for tensors.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    void *data;
    void *base;    // what to give back
    size_t mapped; // the bytes of pages at `base`; 0 if it came from malloc
    bool cold;     // used before, and unlikely to be in the processor's caches still
} sw_block;

// `alignment` is a power of two. Fails at once for a size that the machine could not fill, except
// for zeroed memory, which costs nothing until it is written.
bool sw_block_allocate(sw_block *block, size_t size, size_t alignment, bool zeroed);
void sw_block_free(const sw_block *block);

// malloc, for bookkeeping. Pairs with free.
void *sw_malloc(size_t size);

// For tests: lets `successes` allocations pass and fails the next one. Negative disarms. Returns
// what was left of the previous count.
long sw_fail_allocation_after(long successes);
