#include "axes.h"

// Lists the axes on which the destination moves, the slowest first.
static int sort_axes(int *order, const sw_view *destination) {
    int count = 0;
    for (int i = 0; i < destination->ndim; i++) {
        const int64_t step = sw_magnitude(destination->strides[i]);
        if (destination->shape[i] == 1 || step == 0) continue;
        int slot = count++;
        for (; slot && sw_magnitude(destination->strides[order[slot - 1]]) < step; slot--)
            order[slot] = order[slot - 1];
        order[slot] = i;
    }
    return count;
}

int sw_reduce_axes(sw_axis *axes, const sw_view *source, const sw_view *destination,
                   int64_t *from_origin, int64_t *to_origin) {
    int order[SW_MAX_RANK], ndim = 0;
    const int count = sort_axes(order, destination);
    *from_origin = *to_origin = 0;
    for (int i = 0; i < count; i++) {
        int64_t extent = source->shape[order[i]], from = source->strides[order[i]],
                to = destination->strides[order[i]];
        if (to < 0) {
            *from_origin += (extent - 1) * from;
            *to_origin += (extent - 1) * to;
            from = -from, to = -to;
        }
        // Neighbours that both sides hold as one are merged.
        if (ndim && sw_steps_over(axes[ndim - 1].from_stride, from, extent) &&
            sw_steps_over(axes[ndim - 1].to_stride, to, extent))
            extent *= axes[--ndim].extent;
        axes[ndim++] = (sw_axis){extent, 1, 0, from, to};
    }
    if (ndim) return ndim;
    axes[0] = (sw_axis){1, 1, 0, sw_itemsize(source->dtype), sw_itemsize(destination->dtype)};
    return 1;
}

int sw_densest_axis(const sw_axis *axes, int ndim) {
    int densest = ndim - 1;
    for (int axis = ndim - 1; axis--;) {
        const int64_t stride = sw_magnitude(axes[axis].from_stride);
        if (stride && stride < sw_magnitude(axes[densest].from_stride)) densest = axis;
    }
    return densest;
}
