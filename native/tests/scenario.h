#pragma once

#include <stddef.h>
#include <stdint.h>

typedef enum { REJECTED, TOO_LARGE, OVERFLOWED, COPIED, OUTCOMES } outcome;

// Makes a DLPack tensor, valid or not, out of any bytes. Checks the validator's verdict and then,
// between inaccessible pages, every kernel set against a copy made one element at a time.
outcome play_scenario(const uint8_t *bytes, size_t size);
