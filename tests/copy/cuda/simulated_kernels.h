// Strideway's kernels, compiled for the host.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "core/cuda/kernels/table.h"

// The memory that a launch may touch: `size` bytes of addresses, whose contents lie elsewhere.
typedef struct {
    uintptr_t addresses;
    char *contents;
    uint64_t size;
} device_memory;

// With `has_threads`, the threads of a block are the system's, and run at once.
void run_kernel(sw_kernel kernel, unsigned blocks, const sw_launch *launch, device_memory memory,
                bool has_threads);
