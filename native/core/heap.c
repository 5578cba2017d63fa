#include "heap.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

// calloc skips malloc's per-thread cache, and pays only where it can hand out untouched pages.
enum { SMALLEST_CALLOC = 1024 };

// Lies just before the memory.
typedef struct {
    size_t offset, size;
} header;

static header header_of(const void *memory) {
    header found;
    memcpy(&found, (const char *)memory - sizeof found, sizeof found);
    return found;
}

static size_t offset_in(const char *base, size_t alignment) {
    return sizeof(header) + (-((uintptr_t)base + sizeof(header)) & (alignment - 1));
}

static void *with_header(char *base, size_t offset, size_t size) {
    memcpy(base + offset - sizeof(header), &(header){offset, size}, sizeof(header));
    return base + offset;
}

void *sw_heap_allocate(size_t size, size_t alignment, bool zeroed) {
    if (size > PTRDIFF_MAX) return NULL;
    const size_t padded = size + sizeof(header) + alignment - 1;
    const bool lazily = zeroed && size >= SMALLEST_CALLOC;
    char *base = lazily ? calloc(1, padded) : malloc(padded);
    if (!base) return NULL;
    void *memory = with_header(base, offset_in(base, alignment), size);
    return zeroed && !lazily ? memset(memory, 0, size) : memory;
}

void *sw_heap_resize(void *memory, size_t size, size_t alignment) {
    if (!memory) return sw_heap_allocate(size, alignment, false);
    if (size > PTRDIFF_MAX) return NULL;
    const header old = header_of(memory);
    char *base = realloc((char *)memory - old.offset, size + sizeof(header) + alignment - 1);
    if (!base) return NULL;
    // realloc keeps the bytes, but not their alignment.
    const size_t offset = offset_in(base, alignment);
    if (offset != old.offset)
        memmove(base + offset, base + old.offset, size < old.size ? size : old.size);
    return with_header(base, offset, size);
}

size_t sw_heap_size(const void *memory) {
    return header_of(memory).size;
}

void sw_heap_free(void *memory) {
    if (memory) free((char *)memory - header_of(memory).offset);
}
