#pragma once

#include <stddef.h>
#include <stdint.h>

// Makes a permutation of many tiles out of any bytes: of any rank, with reversed axes, padding on
// both sides, and perhaps a cast. Checks the active kernels against a copy made one element at a
// time, and that no other byte is written. Several threads may call it at once.
void play_permutation(const uint8_t *bytes, size_t size);

// The same, from seeded bytes.
void play_permutations(uint64_t seed, int count);
