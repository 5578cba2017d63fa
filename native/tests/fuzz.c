#include "scenario.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    play_scenario(bytes, size);
    return 0;
}
