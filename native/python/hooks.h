// The way from mechanism to policy: calls into the Python module that install() was given.
#pragma once

#include "compat.h"

#include "../core/view.h"

extern PyObject *hooks;

#define CALL_HOOK(name, ...) PyObject_CallMethod(hooks, name, __VA_ARGS__)

// Raises the exception that a hook returned. Always returns NULL.
PyObject *raise_returned(PyObject *error);

// Whether the pending exception reports a failure, not an interrupt or a lack of memory.
bool failure_pending(void);

// Replaces a pending failure with what the hook `name(subject, failure)` returns.
PyObject *reword_failure(const char *name, PyObject *subject);

// Raises a ConversionError for a malformed tensor. Always returns -1.
int raise_malformed(const sw_error *error);

// `cache[key]`, filled by the hook `name(key)`. The cache is emptied when it grows large.
PyObject *look_up(PyObject *cache, PyObject *key, const char *name);

PyObject *tuple_of_extents(const int64_t *extents, int count);

// The numbers that messages quote: the fields of Sight in _facts.py.
PyObject *sight_of(const sw_view *view);
