// Keeps a storage's memory where it is for as long as a result shares it.
//
// A storage that grows, or moves into shared memory, frees its old allocation. So while it is
// pinned it swaps contents with a spare: the storage only borrows the memory, and the spare owns
// it.
#pragma once

#include "../support/compat.h"

// The fields of a Storage, which guards.py describes.
enum {
    STORAGE_OF,
    STORAGE_ADDRESS,
    STORAGE_SIZE,
    STORAGE_SPARE,
    STORAGE_SWAP,
    STORAGE_USES,
    STORAGE_FIELDS
};

int pins_start(void);

// `api` is that record. The result must be given to pin_release, which consumes it.
PyObject *pin_acquire(PyObject *api, PyObject *storage, size_t address, size_t size);
void pin_release(PyObject *pin, PyObject *api, PyObject *storage);

// Calls the getter STORAGE_ADDRESS, STORAGE_SIZE or STORAGE_USES.
int storage_number(PyObject *api, int field, PyObject *storage, size_t *number);
