#pragma once

#include <stddef.h>
#include <stdint.h>

typedef enum { REJECTED, TOO_LARGE, OVERFLOWED, COPIED, OUTCOMES } outcome;

// Makes DLPack tensors, valid or not, out of any bytes, and a destination for each. Checks the
// validator's verdict and then, between inaccessible pages, every kernel set against a copy made
// one element at a time, which also shows that no other byte is written.
outcome play_scenario(const uint8_t *bytes, size_t size);
