// An aligned malloc for other libraries' allocator hooks, which keep only the pointer and may
// resize. `alignment` is a power of two.
#pragma once

#include <stdbool.h>
#include <stddef.h>

void *sw_heap_allocate(size_t size, size_t alignment, bool zeroed);
void *sw_heap_resize(void *memory, size_t size, size_t alignment);
size_t sw_heap_size(const void *memory);
void sw_heap_free(void *memory);
