#pragma once

#include "kernels.h"

// Finds the byte shuffle that fills a row of `cell`s which lie `stride` bytes apart, if a few
// loads are enough. One table-driven kernel then serves reversed axes, small steps, BGR, and
// channels moved first or last.
bool sw_shuffle_prepare(sw_shuffle *shuffle, const sw_cell *cell, int64_t stride);
