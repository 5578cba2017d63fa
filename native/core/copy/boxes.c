#include "boxes.h"

enum { ROUND_BLOCK = 64 }; // parts of a long axis keep its alignment

void sw_box_of(sw_box *box, const sw_copy_item *item, sw_copy_mode mode) {
    const bool writes = mode == SW_COPY_WRITE;
    const sw_view *to = writes ? item->destination : item->source;
    int64_t from_origin, to_origin;
    box->ndim = sw_reduce_axes(box->axes, item->source, to, &from_origin, &to_origin);
    box->from = (uintptr_t)item->source->data + from_origin;
    box->to = (uintptr_t)to->data + to_origin + (writes ? item->offset : 0);
}

static int64_t stride_of(const sw_axis *axis, bool of_source) {
    return of_source ? axis->from_stride : axis->to_stride;
}

static void sort_axes(sw_box *box, bool by_source) {
    for (int i = 0; i < box->ndim; i++) {
        sw_axis axis = box->axes[i];
        if (stride_of(&axis, by_source) < 0) {
            box->from += (axis.extent - 1) * axis.from_stride;
            box->to += (axis.extent - 1) * axis.to_stride;
            axis.from_stride = -axis.from_stride, axis.to_stride = -axis.to_stride;
        }
        int slot = i;
        for (; slot && stride_of(&box->axes[slot - 1], by_source) < stride_of(&axis, by_source);
             slot--)
            box->axes[slot] = box->axes[slot - 1];
        box->axes[slot] = axis;
    }
}

void sw_box_follow_source(sw_box *box) {
    sort_axes(box, true);
}

void sw_box_follow_destination(sw_box *box) {
    sort_axes(box, false);
    int ndim = 0;
    for (int i = 0; i < box->ndim; i++) {
        sw_axis axis = box->axes[i];
        if (axis.extent == 1) continue;
        if (ndim && sw_steps_over(box->axes[ndim - 1].from_stride, axis.from_stride, axis.extent) &&
            sw_steps_over(box->axes[ndim - 1].to_stride, axis.to_stride, axis.extent))
            axis.extent *= box->axes[--ndim].extent;
        box->axes[ndim++] = axis;
    }
    if (!ndim) box->axes[ndim++] = (sw_axis){.extent = 1};
    box->ndim = ndim;
}

int sw_box_lift_repeats(sw_box *box) {
    int repeats = 0;
    for (int i = 0; i < box->ndim; i++) {
        if (box->axes[i].from_stride) continue;
        const sw_axis axis = box->axes[i];
        for (int slot = i; slot > repeats; slot--)
            box->axes[slot] = box->axes[slot - 1];
        box->axes[repeats++] = axis;
    }
    return repeats;
}

int64_t sw_box_count(const sw_box *box, int first) {
    int64_t count = 1;
    for (int i = first; i < box->ndim; i++)
        count *= box->axes[i].extent;
    return count;
}

int64_t sw_box_count_parts(sw_box *box) {
    int64_t parts = 1;
    for (sw_axis *axis = box->axes; axis < box->axes + box->ndim; axis++) {
        axis->tiles = axis->block == axis->extent ? 1 : (axis->extent - 1) / axis->block + 1;
        parts *= axis->tiles;
    }
    return parts;
}

int64_t sw_box_cut(sw_box *box, int first, int64_t most) {
    for (int i = box->ndim; i--;) {
        sw_axis *axis = &box->axes[i];
        axis->block = i < first ? axis->extent : sw_clamp(most, axis->extent);
        if (axis->block < axis->extent && axis->block > ROUND_BLOCK) axis->block &= -ROUND_BLOCK;
        if (i > first) most /= axis->extent;
    }
    return sw_box_count_parts(box);
}

void sw_box_part(sw_box *part, const sw_box *box, int64_t number) {
    part->from = box->from, part->to = box->to, part->ndim = box->ndim;
    for (int i = box->ndim; i--;) {
        const sw_axis *axis = &box->axes[i];
        int64_t start = 0;
        if (number) start = number % axis->tiles * axis->block, number /= axis->tiles;
        part->from += start * axis->from_stride;
        part->to += start * axis->to_stride;
        part->axes[i] = *axis;
        part->axes[i].extent = sw_clamp(axis->extent - start, axis->block);
    }
}

void sw_box_describe(const sw_box *box, sw_view *source, sw_view *destination, int64_t *extents) {
    const int ndim = source->ndim = destination->ndim = box->ndim;
    source->data = (char *)box->from, destination->data = (char *)box->to;
    source->shape = destination->shape = extents;
    source->strides = extents + ndim, destination->strides = extents + 2 * ndim;
    for (int i = 0; i < ndim; i++) {
        extents[i] = box->axes[i].extent;
        source->strides[i] = box->axes[i].from_stride;
        destination->strides[i] = box->axes[i].to_stride;
    }
    sw_error none; // a part of a valid view is valid
    sw_view_validate(source, true, &none);
    sw_view_validate(destination, true, &none);
}
