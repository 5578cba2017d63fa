// Loads the kernels onto a device, and tries each there before anything is entrusted to it.
#pragma once

#include "launcher.h"

// Queues nothing on any stream but its own. A failure is not remembered.
bool sw_cuda_load_kernels(int device, sw_cu_function functions[SW_KERNEL_COUNT], sw_error *error);
