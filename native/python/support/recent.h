// Goes in front of a dict, and finds its latest keys by their identity, with nothing to hash.
#pragma once

#include "compat.h"

enum { RECENT_BITS = 4 };

typedef struct {
    struct {
        PyObject *key, *value;
    } slots[1 << RECENT_BITS];
    Lock lock;
} Recent;

static inline size_t recent_slot(const PyObject *key) {
    return (uintptr_t)key * 0x9E3779B97F4A7C15u >> (64 - RECENT_BITS);
}

// NULL, with no exception, if the key is not there.
static inline PyObject *recent_get(Recent *recent, PyObject *key) {
    const size_t slot = recent_slot(key);
    LOCK(&recent->lock);
    PyObject *value = recent->slots[slot].key == key ? Py_NewRef(recent->slots[slot].value) : NULL;
    UNLOCK(&recent->lock);
    return value;
}

static inline void recent_replace(Recent *recent, size_t slot, PyObject *key, PyObject *value) {
    LOCK(&recent->lock);
    PyObject *old_key = recent->slots[slot].key, *old_value = recent->slots[slot].value;
    recent->slots[slot].key = Py_XNewRef(key);
    recent->slots[slot].value = Py_XNewRef(value);
    UNLOCK(&recent->lock);
    Py_XDECREF(old_key);
    Py_XDECREF(old_value);
}

// Notes `value`, and passes it on; it may be NULL.
static inline PyObject *recent_add(Recent *recent, PyObject *key, PyObject *value) {
    if (value) recent_replace(recent, recent_slot(key), key, value);
    return value;
}

static inline void recent_clear(Recent *recent) {
    for (size_t slot = 0; slot < Py_ARRAY_LENGTH(recent->slots); slot++)
        recent_replace(recent, slot, NULL, NULL);
}
