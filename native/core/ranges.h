// A set of address ranges that may overlap. The caller owns the nodes, and locks.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct sw_range {
    uintptr_t low, high;
    uintptr_t highest; // of this subtree
    struct sw_range *child[2];
} sw_range;

// These two return the new root. An empty set is NULL.
sw_range *sw_ranges_insert(sw_range *root, sw_range *range);
sw_range *sw_ranges_remove(sw_range *root, sw_range *range);

bool sw_ranges_overlap(const sw_range *root, uintptr_t low, uintptr_t high);
