// What checkpoints need of the file system. Python's own mmap holds a descriptor open for each
// mapping, and reserves swap for all of it, so it can map neither thousands of files nor one that
// is larger than the memory.
#pragma once

#include "../support/compat.h"

#include <sys/types.h>

#include "../../core/ranges.h"

// A whole file, mapped privately: a page that was written to no longer matches the file.
typedef struct {
    PyObject_HEAD
    uintptr_t start;
    size_t size;
    PyObject *path; // absolute, as bytes
    dev_t device;
    ino_t inode;
    PyObject *metadata; // the caller's; it must not refer back to the mapping
    sw_range range;     // its place in the list of live mappings
    PyObject *weak_self, *weak_references;
} FileMapping;

// A new reference to the mapping that holds the address, or NULL with no exception.
FileMapping *file_mapping_at(uintptr_t address);

// A read-only descriptor, which the caller closes. -1, with no exception, if the path no longer
// names the file that was mapped. It needs no GIL.
int file_mapping_open(const FileMapping *mapping);

int add_file_mapping_functions(PyObject *module);
