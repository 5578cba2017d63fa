// Compiles only if every declaration in api.h agrees with NVIDIA's header. Prints each symbol that
// the header would link, beside the one that Strideway looks up.
#include <cuda.h>
#include <stdio.h>

#include "core/cuda/api.h"

#define SAME_VALUE(name, value) _Static_assert((int)name == value, #name);
SW_CUDA_CONSTANTS(SAME_VALUE)

#define SAME_TYPE(name, suffix, parameters)                                                        \
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), sw_cu_result parameters), #name);
SW_CUDA_FUNCTIONS(SAME_TYPE)

#define SPELLED(name) #name
#define BOTH_SYMBOLS(name, suffix, parameters) puts(SPELLED(name) " " #name suffix);

int main(void) {
    SW_CUDA_FUNCTIONS(BOTH_SYMBOLS)
    return CU_STREAM_LEGACY != (CUstream)SW_LEGACY_STREAM ||
           CU_STREAM_PER_THREAD != (CUstream)SW_PER_THREAD_STREAM;
}
