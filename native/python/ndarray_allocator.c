// A NumPy allocator handler for each alignment. An array keeps the handler that made it.
#include "numpy_api.h"

#include <stdatomic.h>

#include "../core/heap.h"
#include "../core/platform.h"
#include "ndarray.h"

enum { SMALLEST_ADVISED = 4 << 20 }; // as in NumPy's own allocator

static atomic_bool advises_huge_pages;

static void *advised(void *memory, size_t size) {
    if (memory && size >= SMALLEST_ADVISED && advises_huge_pages)
        sw_advise_huge_pages(memory, size);
    return memory;
}

// The context is the alignment.
static void *handle_malloc(void *context, size_t size) {
    return advised(sw_heap_allocate(size, (size_t)context, false), size);
}

static void *handle_calloc(void *context, size_t count, size_t item) {
    size_t size;
    if (__builtin_mul_overflow(count, item, &size)) return NULL;
    return advised(sw_heap_allocate(size, (size_t)context, true), size);
}

static void *handle_realloc(void *context, void *memory, size_t size) {
    return advised(sw_heap_resize(memory, size, (size_t)context), size);
}

static void handle_free(void *Py_UNUSED(context), void *memory, size_t Py_UNUSED(size)) {
    sw_heap_free(memory);
}

static void free_handler(PyObject *capsule) {
    free(PyCapsule_GetPointer(capsule, "mem_handler"));
}

PyObject *numpy_allocator(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_ssize_t alignment;
    int advises;
    if (!PyArg_ParseTuple(arguments, "np", &alignment, &advises)) return NULL;
    advises_huge_pages = advises;
    PyDataMem_Handler *handler = sw_malloc(sizeof *handler);
    if (!handler) return PyErr_NoMemory();
    // No less than malloc gives, which NumPy relies on.
    const size_t least = _Alignof(max_align_t);
    *handler = (PyDataMem_Handler){"strideway",
                                   1,
                                   {(void *)Py_MAX((size_t)alignment, least), handle_malloc,
                                    handle_calloc, handle_realloc, handle_free}};
    PyObject *capsule = PyCapsule_New(handler, "mem_handler", free_handler);
    if (!capsule) free(handler);
    return capsule;
}

PyObject *set_numpy_allocator(PyObject *Py_UNUSED(module), PyObject *handler) {
    return PyDataMem_SetHandler(handler);
}
