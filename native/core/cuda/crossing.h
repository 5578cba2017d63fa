// How an item gets from one device to another. Its values are packed densely for the link, in the
// narrower of its two dtypes, and unpacked on the other side.
#pragma once

#include "../copy/boxes.h"

typedef struct {
    sw_box box;  // cut into parts, each of which fits a slot
    int repeats; // the leading axes, along which the source is broadcast. They do not cross.
    int64_t parts;
    bool casts_first;  // in packing, and not in unpacking
    int64_t link_size; // of an element
} sw_crossing;

// Whether the cast is made on the source's side.
bool sw_crossing_casts_first(const sw_copy_item *item);

void sw_crossing_plan(sw_crossing *crossing, const sw_copy_item *item, int64_t largest_part);

typedef enum { SW_PACKING, SW_UNPACKING } sw_stage;

// Turns a part into the copy that one side makes, to or from the packed values at `packed`.
void sw_crossing_stage(sw_box *part, const sw_crossing *crossing, sw_stage stage, uintptr_t packed);

// Whether that side has the part's values just as they are packed.
bool sw_crossing_is_plain(const sw_box *part, const sw_crossing *crossing, const sw_copy_item *item,
                          sw_stage stage);
