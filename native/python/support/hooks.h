// The way from mechanism to policy: calls into the Python module that install() was given.
#pragma once

#include "compat.h"

#include "../../core/view.h"

extern PyObject *hooks;

// As PyObject_CallMethod, which would leak an "N" argument if it failed to find the hook.
PyObject *call_hook(const char *name, const char *format, ...);

// For a hook that takes many values. It consumes `keywords`, a dict, which may be NULL on failure.
PyObject *call_hook_with_keywords(const char *name, PyObject *keywords);

// Raises the exception that a hook returned. Always returns NULL.
PyObject *raise_returned(PyObject *error);

// Whether the pending exception reports a failure, not a lack of memory or what a signal handler
// raised. Only a failure may be cleared or reworded.
bool failure_pending(void);

// Replaces a pending failure with what the hook `name(subject, failure)` returns.
PyObject *reword_failure(const char *name, PyObject *subject);

// Raises the ConversionError for one of the core's errors. Always returns -1.
int raise_error(const sw_error *error);

// Stores `value`, and passes it on; it may be NULL. The cache is emptied when it grows large.
PyObject *cache_add(PyObject *cache, PyObject *key, PyObject *value);

// `cache[key]`, filled by the hook `name(key)`.
PyObject *look_up(PyObject *cache, PyObject *key, const char *name);

PyObject *tuple_of_extents(const int64_t *extents, int count);

// Reads a tuple of at most SW_MAX_RANK integers, and returns their count or -1.
int parse_extents(PyObject *tuple, const char *name, int64_t *extents);
