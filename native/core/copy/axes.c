#include "axes.h"

// Merges neighbours that both sides hold as one.
static int merge(sw_axis *axes, int count) {
    int ndim = 0;
    for (int i = 0; i < count; i++) {
        sw_axis axis = axes[i];
        if (ndim && sw_steps_over(axes[ndim - 1].from_stride, axis.from_stride, axis.extent) &&
            sw_steps_over(axes[ndim - 1].to_stride, axis.to_stride, axis.extent))
            axis.extent *= axes[--ndim].extent;
        axes[ndim++] = axis;
    }
    return ndim;
}

int sw_reduce_axes(sw_axis *axes, const sw_view *source, const sw_view *destination,
                   int64_t *from_origin, int64_t *to_origin) {
    int count = 0;
    *from_origin = *to_origin = 0;
    for (int i = 0; i < source->ndim; i++) {
        sw_axis axis = {source->shape[i], 1, 0, source->strides[i], destination->strides[i]};
        if (axis.extent == 1 || axis.to_stride == 0) continue;
        if (axis.to_stride < 0) {
            *from_origin += (axis.extent - 1) * axis.from_stride;
            *to_origin += (axis.extent - 1) * axis.to_stride;
            axis.from_stride = -axis.from_stride;
            axis.to_stride = -axis.to_stride;
        }
        int slot = count++;
        for (; slot && axes[slot - 1].to_stride < axis.to_stride; slot--)
            axes[slot] = axes[slot - 1];
        axes[slot] = axis;
    }
    if (count) return merge(axes, count);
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
