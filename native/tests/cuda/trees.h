// Seeded random jobs between files, the host and two simulated GPUs, judged by the host engine.
#pragma once

#include "simulation.h"

enum { IN_MEMORY = 1, IN_PINNED = 2, IN_FILE = 4, ON_GPU_0 = 8, ON_GPU_1 = 16, ANYWHERE = 31 };

// One thread's memory in each of those places, and its streams. `number` is below 8.
typedef struct player player;
player *new_player(int number);
void free_player(player *self);

typedef enum { SAME, OVERFLOWED, DIFFERENT, FAILED } verdict;

// FAILED is for an error or a lack of memory. `places` are those that the tensors may be in.
verdict play_tree(player *self, uint64_t seed, unsigned places);

// Whether two results differ at most in a NaN's payload, which float16 leaves to the processor.
bool same_element(const char *got, const char *expected, sw_dtype from, unsigned pending,
                  sw_dtype to);
