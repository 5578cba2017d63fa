// What checkpoints need of the file system. Python's own mmap holds a descriptor open for each
// mapping, and reserves swap for all of it, so it can map neither thousands of files nor one that
// is larger than the memory.
#pragma once

#include "../support/compat.h"

int add_file_mapping_functions(PyObject *module);
