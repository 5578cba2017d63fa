// Memory for the length of one call: a bump allocator, and arrays that grow.
#pragma once

#include "compat.h"

// A zeroed one is empty. What it gives out never moves.
typedef struct {
    char *next, *end;
    struct Chunk *chunks;
    size_t held;
} Arena;

void *arena_grow(Arena *arena, size_t size);
void arena_clear(Arena *arena);

// Takes follow each other without a gap, until a chunk is full. NULL with an exception set.
static inline void *arena_take(Arena *arena, size_t size) {
    if (size >= (size_t)(arena->end - arena->next)) return arena_grow(arena, size);
    return (arena->next += size) - size;
}

// Makes room for takes of so many bytes together.
static inline int arena_reserve(Arena *arena, size_t size) {
    char *room = arena_take(arena, size + 1);
    if (room) arena->next = room;
    return room ? 0 : -1;
}

int array_grow(void *array, Py_ssize_t *capacity, Py_ssize_t needed, size_t size, void *first);

// Makes room for `needed` elements. `first` is storage of the caller's that the array starts in, or
// NULL. The caller frees any other with PyMem_Free.
#define RESERVE(array, capacity, needed, first)                                                    \
    ((needed) <= (capacity) ? 0 : array_grow(&(array), &(capacity), needed, sizeof *(array), first))
