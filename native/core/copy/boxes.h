// An item as two addresses and its reduced axes, which can be cut into smaller boxes.
#pragma once

#include "axes.h"
#include "job.h"

typedef struct {
    uintptr_t from, to; // of the first element that the axes walk
    int ndim;
    sw_axis axes[SW_MAX_RANK]; // the slowest first. Only `ndim` of them are ever set or copied.
} sw_box;

// In the destination's order. A check has no use for a destination, so its source stands in.
void sw_box_of(sw_box *box, const sw_copy_item *item, sw_copy_mode mode);

// Puts the axes in the source's order, each running forward there.
void sw_box_follow_source(sw_box *box);

// The same for the destination. Axes of extent 1 are dropped, and those that can be are merged.
void sw_box_follow_destination(sw_box *box);

// Moves the axes along which the source is broadcast to the front, and returns their number.
int sw_box_lift_repeats(sw_box *box);

// The elements of the axes from `first` on.
int64_t sw_box_count(const sw_box *box, int first);

// Returns the number of parts, given each axis's `block`.
int64_t sw_box_count_parts(sw_box *box);

// Sets the blocks, so that a part is a stretch of at most `most` elements in the box's order. The
// axes before `first` stay whole, and do not count. Returns the number of parts.
int64_t sw_box_cut(sw_box *box, int first, int64_t most);

void sw_box_part(sw_box *part, const sw_box *box, int64_t number);

// Describes the two sides, whose dtypes and devices are already set. `extents` has room for
// 3 * ndim values.
void sw_box_describe(const sw_box *box, sw_view *source, sw_view *destination, int64_t *extents);
