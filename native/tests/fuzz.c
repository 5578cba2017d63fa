#include "core/copy/dispatch.h"
#include "permutation.h"
#include "scenario.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (!size) return 0;
    if (*bytes < 240) {
        play_scenario(bytes + 1, size - 1);
    } else {
        sw_use_kernel(sw_kernel_name(*bytes == 255 && sw_kernel_name(1)));
        play_permutation(bytes + 1, size - 1);
    }
    return 0;
}
