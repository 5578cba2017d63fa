// Runs each kernel on a few kilobytes, and compares the results with the host engine's.
#pragma once

#include "launcher.h"

bool sw_cuda_self_test(sw_stream stream, const sw_cu_function functions[SW_KERNEL_COUNT],
                       sw_error *error);
