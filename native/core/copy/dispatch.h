// Chooses among the kernel sets.
#pragma once

#include "kernels.h"

const sw_kernels *sw_active_kernels(void);

// The name of each kernel set that this processor can run, best first, then NULL.
const char *sw_kernel_name(int index);
const char *sw_kernel_in_use(void);
bool sw_use_kernel(const char *name);
