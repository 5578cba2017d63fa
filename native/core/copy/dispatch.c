// Chooses the kernel set at run time, so that a build is not tied to the building processor.
#include <stdatomic.h>
#include <string.h>

#include "dispatch.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

static const sw_kernels *usable[3];
static _Atomic(const sw_kernels *) active;

__attribute__((constructor)) static void detect(void) {
    int count = 0;
#if defined(__x86_64__)
    unsigned eax, ebx, ecx, edx;
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx2") && __get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & bit_F16C)
        usable[count++] = &sw_kernels_avx2;
#elif defined(__aarch64__)
    usable[count++] = &sw_kernels_neon;
#endif
    usable[count] = &sw_kernels_portable;
    active = usable[0];
}

const sw_kernels *sw_active_kernels(void) {
    return active;
}

const char *sw_kernel_name(int index) {
    return usable[index] ? usable[index]->name : NULL;
}

const char *sw_kernel_in_use(void) {
    return sw_active_kernels()->name;
}

bool sw_use_kernel(const char *name) {
    for (int i = 0; usable[i]; i++) {
        if (strcmp(usable[i]->name, name)) continue;
        active = usable[i];
        return true;
    }
    return false;
}
