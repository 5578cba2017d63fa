// The one description of a tensor, and the one validator that every source passes through.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "dtype.h"

enum { SW_MAX_RANK = 64 };

// What a layout has that a row-major one lacks.
enum {
    SW_EMPTY = 1 << 0,
    SW_STRIDED = 1 << 1, // anything but row-major
    SW_REVERSED = 1 << 2,
    SW_GAPPED = 1 << 3,
    SW_BROADCAST = 1 << 4,
    SW_OVERLAPPING = 1 << 5,
    SW_SPLIT_STRIDE = 1 << 6, // a stride that is no multiple of the item size
    SW_WIDE_EXTENT = 1 << 7,  // passes 32 bits
    SW_WIDE_STRIDE = 1 << 8,
    SW_OFFSET = 1 << 9, // a byte_offset on a device whose `data` may be a handle
};

typedef struct {
    char *data; // element zero; NULL if there is none
    sw_dl_device device;
    sw_dtype dtype;
    int ndim;
    int64_t *shape, *strides; // strides in bytes; the caller provides the storage

    // Set by sw_view_validate.
    int64_t count;
    uintptr_t low, high; // every element lies in [low, high)
    unsigned traits;
} sw_view;

typedef enum {
    SW_ERROR_MALFORMED,
    SW_ERROR_SUB_BYTE,
    SW_ERROR_CUDA_DRIVER,
    SW_ERROR_GRAPH_CAPTURE,
    SW_ERROR_FILE,
    SW_ERROR_NO_MEMORY, // a job reports this as SW_JOB_NO_MEMORY
} sw_error_code;

typedef struct {
    sw_error_code code; // for programs; the message is for people
    char message[160];
} sw_error;

// Fills in the error and returns false.
__attribute__((format(printf, 3, 4), cold)) bool sw_fail_as(sw_error *error, sw_error_code code,
                                                            const char *format, ...);

#define sw_fail(error, ...) sw_fail_as(error, SW_ERROR_MALFORMED, __VA_ARGS__)

#define sw_fail_for_memory(error) sw_fail_as(error, SW_ERROR_NO_MEMORY, "there is no memory left")

// Must pass before `ndim` extents are stored in a view.
bool sw_check_rank(int64_t ndim, sw_error *error);

// Checks a filled-in view and makes it canonical: axes of size 1 and empty tensors get row-major
// strides, as does every axis unless `has_strides`.
bool sw_view_validate(sw_view *view, bool has_strides, sw_error *error);

// Checks a device, and names pinned memory as the host's and managed memory as CUDA's.
bool sw_view_set_device(sw_view *view, sw_dl_device device, sw_error *error);

// Fills in and validates a view. Folds byte_offset, and turns lanes into a last axis.
bool sw_view_from_dlpack(sw_view *view, const sw_dl_tensor *tensor, uint64_t flags,
                         sw_error *error);

// `extents` receives the shape and the strides: 2 * ndim values. Needs no SW_SPLIT_STRIDE.
void sw_view_to_dlpack(const sw_view *view, sw_dl_tensor *tensor, int64_t *extents);

// Points a validated row-major view at memory that has just been allocated for it.
void sw_view_place(sw_view *view, void *memory);

static inline int64_t sw_view_nbytes(const sw_view *view) {
    return view->count * sw_itemsize(view->dtype);
}

static inline int64_t sw_magnitude(int64_t value) {
    return value < 0 ? -value : value;
}
