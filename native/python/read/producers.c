#include "producers.h"

#include <dlfcn.h>
#include <stdatomic.h>

#include "../support/hooks.h"

enum { REMEMBERED = 61 };

// A deleter's address, shifted left, with the answer in the lowest bit.
static atomic_uintptr_t answers[REMEMBERED];

int producer_is_immutable(uintptr_t deleter) {
    atomic_uintptr_t *slot = &answers[deleter % REMEMBERED];
    const uintptr_t known = atomic_load_explicit(slot, memory_order_relaxed);
    if (known >> 1 == deleter) return known & 1;

    Dl_info library;
    bool is_immutable = false;
    if (dladdr((void *)deleter, &library) && library.dli_fname) {
        PyObject *answer =
            call_hook("is_immutable_library", "N", PyUnicode_DecodeFSDefault(library.dli_fname));
        if (!answer) return -1;
        is_immutable = answer == Py_True;
        Py_DECREF(answer);
    }
    atomic_store_explicit(slot, deleter << 1 | is_immutable, memory_order_relaxed);
    return is_immutable;
}
