// Blocking for permutations of any rank.
//
// A panel's columns run over the destination's innermost axes, and its rows over the source's, as
// many of each as make long runs of memory on both sides. Two lists of offsets then make any
// permutation the transpose of a matrix. This file plans the panels, and strips.c copies them.
#pragma once

#include "tile.h"

enum { SW_MOST_ROWS = 2048, SW_MOST_COLUMNS = 1024, SW_LARGEST_STRIP = 40 << 10 };

// Completes a tiling that has its axes, or returns false and leaves it as it was. The workspace has
// SW_SCRATCH bytes.
bool sw_panel_prepare(sw_tiling *tiling, const sw_workspace *space, int64_t item, int64_t to_item);

// Lists the offsets of `count` cells of a group, from the one numbered `first`.
void sw_list_offsets(int64_t *offsets, const sw_axis_group *group, int64_t first, int64_t count);
