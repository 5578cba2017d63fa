// Runs the copy engine for Python: settings, threads, the GIL and errors.
#pragma once

#include <stdatomic.h>

#include "../plan/route.h"

extern struct settings {
    atomic_size_t alignment;
    atomic_int threads; // 0 for every usable core
    atomic_bool watching;
} settings;

// Runs one job of the engine, without the GIL if it is large. Returns -1 with an exception set.
// `decisions[i]` words an overflow in item i. `failed`, unless NULL, then receives that i, or -1
// if memory ran out, in which case nothing was written.
int copy_items(const sw_copy_item *items, Py_ssize_t count, sw_copy_mode mode,
               PyObject *const *decisions, Py_ssize_t *failed);

// Copies into new memory, which `copy` then describes. Only its stride storage is given.
Owner *copy_to_new(sw_view *copy, const sw_view *view, unsigned marks, const Route *route);

PyObject *core_copy_into(PyObject *module, PyObject *arguments);
PyObject *core_unpack_bits(PyObject *module, PyObject *arguments);
