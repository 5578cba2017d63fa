#include "arena.h"

enum { SMALLEST_CHUNK = 480, LARGEST_SPARE = 1 << 20 };

typedef struct Chunk {
    struct Chunk *older;
    _Alignas(16) char bytes[];
} Chunk;

void *arena_grow(Arena *arena, size_t size) {
    const size_t spare = Py_MAX(Py_MIN(3 * arena->held, (size_t)LARGEST_SPARE), SMALLEST_CHUNK);
    const size_t capacity = Py_MAX(size, spare);
    Chunk *chunk = PyMem_Malloc(sizeof *chunk + capacity);
    if (!chunk) return PyErr_NoMemory();
    chunk->older = arena->chunks;
    *arena = (Arena){chunk->bytes + size, chunk->bytes + capacity, chunk, arena->held + capacity};
    return chunk->bytes;
}

void arena_clear(Arena *arena) {
    for (Chunk *chunk = arena->chunks, *older; chunk; chunk = older) {
        older = chunk->older;
        PyMem_Free(chunk);
    }
    *arena = (Arena){0};
}

int array_grow(void *array, Py_ssize_t *capacity, Py_ssize_t needed, size_t size, void *first) {
    void *old;
    memcpy(&old, array, sizeof old);
    const Py_ssize_t count = Py_MAX(needed, 2 * *capacity);
    void *grown = PyMem_Realloc(old == first ? NULL : old, (size_t)count * size);
    if (!grown) return PyErr_NoMemory(), -1;
    if (first && old == first) memcpy(grown, first, (size_t)*capacity * size);
    memcpy(array, &grown, sizeof grown);
    *capacity = count;
    return 0;
}
