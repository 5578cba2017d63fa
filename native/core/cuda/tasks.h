// Chooses a kernel for a box on one GPU, and describes the box as that kernel wants it.
#pragma once

#include "../copy/boxes.h"
#include "kernels/table.h"

// A task's units are numbered in 31 bits, so a larger box must be cut first.
enum { SW_LARGEST_TASK = 1 << 30 };

typedef struct {
    sw_kernel kernel;
    uint32_t blocks;
    sw_kernel_layout layout;
    sw_kernel_axis axes[SW_MAX_RANK + 2]; // directly after the layout, as in a table
} sw_task_plan;

// These three begin a layout with what happens to its values.
sw_kernel_layout sw_layout_of_cast(sw_dtype from, unsigned pending, sw_dtype to);
sw_kernel_layout sw_layout_of_move(int64_t item_size);
sw_kernel_layout sw_layout_of_fill(const char *element, int64_t item_size);

// The box follows its destination, and `flags` are the launch's. Where a few elements at the end of
// each row would keep the others from wide accesses, the plan leaves them out and says how many.
int64_t sw_plan_task(sw_task_plan *plan, const sw_box *box, const sw_kernel_layout *values,
                     unsigned flags);
