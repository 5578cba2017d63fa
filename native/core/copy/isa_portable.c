// Plain C, for any processor.
#define KERNEL_SET sw_kernels_portable
#define KERNEL_NAME "portable"
#include "kernels.inc"
