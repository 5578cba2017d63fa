#include "view.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

bool sw_fail_as(sw_error *error, sw_error_code code, const char *format, ...) {
    error->code = code;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    return false;
}

bool sw_check_rank(int64_t ndim, sw_error *error) {
    if (ndim < 0) return sw_fail(error, "ndim is negative (%" PRId64 ")", ndim);
    if (ndim <= SW_MAX_RANK) return true;
    return sw_fail(error, "ndim is %" PRId64 ", above the rank limit of %d", ndim, SW_MAX_RANK);
}

// Walks the axes from the smallest stride up. Each must step exactly over those inside it, or the
// layout has gaps; if one steps short, elements may overlap.
static unsigned classify_strided(const sw_view *view) {
    const int64_t item = sw_itemsize(view->dtype);
    unsigned traits = SW_STRIDED;
    int order[SW_MAX_RANK], moving = 0;
    for (int axis = 0; axis < view->ndim; axis++) {
        if (view->shape[axis] == 1) continue;
        const int64_t stride = view->strides[axis];
        if (stride < 0) traits |= SW_REVERSED;
        if (stride & (item - 1)) traits |= SW_SPLIT_STRIDE;
        if (stride == 0) {
            traits |= SW_BROADCAST;
            continue;
        }
        int slot = moving++;
        for (; slot && sw_magnitude(view->strides[order[slot - 1]]) > sw_magnitude(stride); slot--)
            order[slot] = order[slot - 1];
        order[slot] = axis;
    }
    int64_t inner = item;
    for (int i = 0; i < moving; i++) {
        const int64_t stride = sw_magnitude(view->strides[order[i]]);
        if (stride != inner) traits |= stride < inner ? SW_OVERLAPPING : SW_GAPPED;
        inner += stride * (view->shape[order[i]] - 1);
    }
    return traits;
}

// Sets low and high. Once this passes, no offset within the view can overflow.
static bool measure(sw_view *view, bool strided, sw_error *error) {
    int64_t below = 0, length = strided ? sw_itemsize(view->dtype) : sw_view_nbytes(view);
    for (int axis = 0; strided && axis < view->ndim; axis++) {
        int64_t reach;
        if (__builtin_mul_overflow(view->strides[axis], view->shape[axis] - 1, &reach) ||
            reach == INT64_MIN || __builtin_add_overflow(length, sw_magnitude(reach), &length))
            return sw_fail(error, "strides[%d] overflows 64 bits over its extent", axis);
        if (reach < 0) below -= reach;
    }
    const uintptr_t address = (uintptr_t)view->data;
    if (address <= (uint64_t)below || __builtin_add_overflow(address - below, length, &view->high))
        return sw_fail(error, "data (%p) and strides give an address range that wraps around",
                       (void *)view->data);
    view->low = address - below;
    return true;
}

bool sw_view_validate(sw_view *view, bool has_strides, sw_error *error) {
    bool empty = false;
    for (int axis = 0; axis < view->ndim; axis++) {
        if (view->shape[axis] < 0)
            return sw_fail(error, "shape[%d] is negative (%" PRId64 ")", axis, view->shape[axis]);
        empty |= view->shape[axis] == 0;
    }

    unsigned traits = 0;
    int64_t dense = sw_itemsize(view->dtype), count = 1;
    for (int axis = view->ndim; axis--;) {
        const int64_t extent = view->shape[axis];
        if (!has_strides || empty || extent == 1) view->strides[axis] = dense;
        const int64_t stride = view->strides[axis];
        if (stride != dense) traits |= SW_STRIDED;
        if (stride > INT32_MAX || stride < -INT32_MAX) traits |= SW_WIDE_STRIDE;
        if (extent > INT32_MAX) traits |= SW_WIDE_EXTENT;
        if (__builtin_mul_overflow(dense, extent ? extent : 1, &dense))
            return sw_fail(error, "shape gives a size that overflows 64 bits");
        count *= extent;
    }
    view->count = count;

    if (empty) {
        view->data = NULL;
        view->low = view->high = 0;
        view->traits = traits | SW_EMPTY;
        return true;
    }
    if (!view->data) return sw_fail(error, "data is NULL, with %" PRId64 " elements", count);
    if (!measure(view, traits & SW_STRIDED, error)) return false;
    view->traits = traits & SW_STRIDED ? traits | classify_strided(view) : traits;
    return true;
}

bool sw_view_set_device(sw_view *view, sw_dl_device device, sw_error *error) {
    const int32_t type = device.device_type;
    if (type < 1 || type == 5 || type == 6 || type > SW_DL_LAST_DEVICE)
        return sw_fail(error, "device type %" PRId32 " is unknown", type);
    // Pinned memory is ordinary host memory to everyone but a GPU.
    const bool host = type == SW_DL_CPU || type == SW_DL_CUDA_HOST || type == SW_DL_ROCM_HOST;
    view->device = host ? (sw_dl_device){SW_DL_CPU, 0} : device;
    if (type == SW_DL_CUDA_MANAGED) view->device.device_type = SW_DL_CUDA;
    return true;
}

// Leaves in `lanes` the extent of the axis that the dtype adds, or 1.
static bool read_dtype(sw_view *view, sw_dl_dtype type, uint64_t flags, int *lanes,
                       sw_error *error) {
    *lanes = type.lanes;
    view->dtype = sw_dtype_from_dlpack(type.code, type.bits);
    if (view->dtype == SW_DTYPE_COUNT)
        return sw_fail(error, "dtype code %d with %d bits is unknown", type.code, type.bits);
    if (type.lanes == 0) return sw_fail(error, "dtype has 0 lanes");
    if (!sw_dtype_padded(view->dtype) || flags & SW_DL_SUBBYTE_PADDED) return true;
    if (view->dtype != SW_FLOAT4_E2M1FN || type.lanes % 2)
        return sw_fail_as(error, SW_ERROR_SUB_BYTE,
                          "dtype %s is packed, and its elements do not fill whole bytes",
                          sw_dtypes[view->dtype].name);
    view->dtype = SW_FLOAT4_E2M1FN_X2;
    *lanes /= 2;
    return true;
}

bool sw_view_from_dlpack(sw_view *view, const sw_dl_tensor *tensor, uint64_t flags,
                         sw_error *error) {
    int lanes;
    if (!sw_check_rank(tensor->ndim, error) || !sw_view_set_device(view, tensor->device, error) ||
        !read_dtype(view, tensor->dtype, flags, &lanes, error))
        return false;
    view->ndim = tensor->ndim + (lanes > 1);
    if (!sw_check_rank(view->ndim, error)) return false;
    if (tensor->ndim && !tensor->shape)
        return sw_fail(error, "shape is NULL, with ndim %" PRId32, tensor->ndim);

    const int64_t item = sw_itemsize(view->dtype);
    bool empty = false;
    int overflowing = -1;
    for (int axis = 0; axis < tensor->ndim; axis++) {
        view->shape[axis] = tensor->shape[axis];
        empty |= view->shape[axis] == 0;
        if (tensor->strides && view->shape[axis] > 1 &&
            __builtin_mul_overflow(tensor->strides[axis], item * lanes, &view->strides[axis]))
            overflowing = axis;
    }
    if (overflowing >= 0 && !empty)
        return sw_fail(error, "strides[%d] overflows 64 bits when counted in bytes", overflowing);
    if (lanes > 1) {
        view->shape[tensor->ndim] = lanes;
        view->strides[tensor->ndim] = item;
    }

    uintptr_t address = (uintptr_t)tensor->data;
    if (address && !empty && __builtin_add_overflow(address, tensor->byte_offset, &address))
        return sw_fail(error, "data plus byte_offset gives an address that wraps around");
    view->data = (char *)address;
    if (!sw_view_validate(view, tensor->strides != NULL, error)) return false;
    if (tensor->byte_offset && view->device.device_type > SW_DL_CUDA) view->traits |= SW_OFFSET;
    return true;
}

void sw_view_to_dlpack(const sw_view *view, sw_dl_tensor *tensor, int64_t *extents) {
    const int shift = __builtin_ctz(sw_dtypes[view->dtype].size);
    *tensor = (sw_dl_tensor){.data = view->data,
                             .device = view->device,
                             .ndim = view->ndim,
                             .dtype = sw_dtypes[view->dtype].dlpack,
                             .shape = extents,
                             .strides = extents + view->ndim};
    for (int axis = 0; axis < view->ndim; axis++) {
        tensor->shape[axis] = view->shape[axis];
        tensor->strides[axis] = view->strides[axis] >> shift;
    }
}

void sw_view_place(sw_view *view, void *memory) {
    if (view->traits & SW_EMPTY) return;
    view->data = memory;
    view->low = (uintptr_t)memory;
    view->high = view->low + sw_view_nbytes(view);
}
