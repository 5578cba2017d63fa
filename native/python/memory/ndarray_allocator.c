#include "ndarray_allocator.h"

#include "../../core/memory.h"
#include "../support/numpy_api.h"

#include "../../core/heap.h"
#include "../../core/platform.h"

// Both as in NumPy's own allocator, which also counts on the GIL to guard its cache.
enum { SMALLEST_ADVISED = 4 << 20, LARGEST_CACHED = 1024 };
enum { GRANULE = 16, CLASSES = LARGEST_CACHED / GRANULE + 1, DEEPEST = 4 };

typedef struct {
    PyDataMem_Handler handler;
    size_t alignment;
    bool advises_huge_pages;
    struct {
        int count;
        void *blocks[DEEPEST];
    } cache[CLASSES];
} Allocator;

static bool is_cached(size_t size) {
#ifdef Py_GIL_DISABLED
    return (void)size, false;
#else
    return size <= LARGEST_CACHED;
#endif
}

static void *advised(const Allocator *self, void *memory, size_t size) {
    if (memory && size >= SMALLEST_ADVISED && self->advises_huge_pages)
        sw_advise_huge_pages(memory, size);
    return memory;
}

static void *allocate(Allocator *self, size_t size, bool zeroed) {
    if (!is_cached(size))
        return advised(self, sw_heap_allocate(size, self->alignment, zeroed), size);
    const size_t class = (size + GRANULE - 1) / GRANULE;
    if (!self->cache[class].count)
        return sw_heap_allocate(class * GRANULE, self->alignment, zeroed);
    void *memory = self->cache[class].blocks[--self->cache[class].count];
    return zeroed ? memset(memory, 0, size) : memory;
}

static void *handle_malloc(void *self, size_t size) {
    return allocate(self, size, false);
}

static void *handle_calloc(void *self, size_t count, size_t item) {
    size_t size;
    return __builtin_mul_overflow(count, item, &size) ? NULL : allocate(self, size, true);
}

static void *handle_realloc(void *self, void *memory, size_t size) {
    return advised(self, sw_heap_resize(memory, size, ((Allocator *)self)->alignment), size);
}

static void handle_free(void *context, void *memory, size_t Py_UNUSED(approximate_size)) {
    Allocator *self = context;
    const size_t size = memory ? sw_heap_size(memory) : SIZE_MAX, class = size / GRANULE;
    if (is_cached(size) && self->cache[class].count < DEEPEST)
        self->cache[class].blocks[self->cache[class].count++] = memory;
    else
        sw_heap_free(memory);
}

static void free_allocator(PyObject *capsule) {
    Allocator *self = PyCapsule_GetPointer(capsule, "mem_handler");
    for (int class = 0; class < CLASSES; class++) {
        while (self->cache[class].count)
            sw_heap_free(self->cache[class].blocks[--self->cache[class].count]);
    }
    free(self);
}

PyObject *numpy_allocator(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_ssize_t alignment;
    int advises;
    if (!PyArg_ParseTuple(arguments, "np", &alignment, &advises)) return NULL;
    Allocator *self = sw_malloc(sizeof *self);
    if (!self) return PyErr_NoMemory();
    *self = (Allocator){
        .handler = {"strideway",
                    1,
                    {self, handle_malloc, handle_calloc, handle_realloc, handle_free}},
        // No less than malloc gives, which NumPy relies on.
        .alignment = Py_MAX((size_t)alignment, _Alignof(max_align_t)),
        .advises_huge_pages = advises,
    };
    PyObject *capsule = PyCapsule_New(self, "mem_handler", free_allocator);
    if (!capsule) free(self);
    return capsule;
}

PyObject *set_numpy_allocator(PyObject *Py_UNUSED(module), PyObject *handler) {
    return PyDataMem_SetHandler(handler);
}

bool is_aligning_handler(PyObject *handler) {
    return PyCapsule_GetDestructor(handler) == free_allocator;
}
