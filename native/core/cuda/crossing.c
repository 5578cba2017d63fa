#include "crossing.h"

#include "../copy/cast.h"

// The host casts between types of one size, and wherever an upload could fail: then the GPU has
// nothing to do or to report.
bool sw_crossing_casts_first(const sw_copy_item *item) {
    const sw_dtype from = item->source->dtype, to = item->destination->dtype;
    if (sw_itemsize(to) < sw_itemsize(from)) return true;
    if (sw_on_host(item->destination)) return false;
    return sw_itemsize(to) == sw_itemsize(from) || sw_cast_can_fail(from, item->pending, to);
}

// The values are packed in the host's order, so that a file is read from front to back and the
// GPU does the transposing.
void sw_crossing_plan(sw_crossing *self, const sw_copy_item *item, int64_t largest_part) {
    sw_box_of(&self->box, item, SW_COPY_WRITE);
    if (sw_on_host(item->source)) sw_box_follow_source(&self->box);
    self->repeats = sw_box_lift_repeats(&self->box);
    self->casts_first = sw_crossing_casts_first(item);
    self->link_size = sw_itemsize((self->casts_first ? item->destination : item->source)->dtype);
    self->parts = sw_box_cut(&self->box, self->repeats, largest_part / self->link_size);
}

void sw_crossing_stage(sw_box *part, const sw_crossing *self, sw_stage stage, uintptr_t packed) {
    *(stage == SW_PACKING ? &part->to : &part->from) = packed;
    int64_t stride = self->link_size;
    for (int i = part->ndim; i--;) {
        sw_axis *axis = &part->axes[i];
        if (i >= self->repeats) {
            *(stage == SW_PACKING ? &axis->to_stride : &axis->from_stride) = stride;
            stride *= axis->extent;
        } else if (stage == SW_PACKING) {
            axis->extent = 1;
        }
    }
}

bool sw_crossing_is_plain(const sw_box *part, const sw_crossing *self, const sw_copy_item *item,
                          sw_stage stage) {
    if (self->casts_first == (stage == SW_PACKING) &&
        !sw_cast_only_moves(item->source->dtype, item->pending, item->destination->dtype))
        return false;
    int64_t stride = self->link_size;
    for (int i = part->ndim; i-- > self->repeats;) {
        const sw_axis *axis = &part->axes[i];
        if (axis->extent > 1 &&
            (stage == SW_PACKING ? axis->from_stride : axis->to_stride) != stride)
            return false;
        stride *= axis->extent;
    }
    return stage == SW_PACKING || !self->repeats;
}
