// The DLPack 1.x ABI. tests/tensor/test_tensor.py compares these layouts with the reference header.
#pragma once

#include <stdint.h>

enum { SW_DL_MAJOR = 1, SW_DL_MINOR = 4 };

enum {
    SW_DL_CPU = 1,
    SW_DL_CUDA = 2,
    SW_DL_CUDA_HOST = 3,
    SW_DL_ROCM_HOST = 11,
    SW_DL_CUDA_MANAGED = 13,
    SW_DL_LAST_DEVICE = 21,
};

enum { SW_DL_READ_ONLY = 1, SW_DL_IS_COPIED = 2, SW_DL_SUBBYTE_PADDED = 4 };

typedef struct {
    uint32_t major, minor;
} sw_dl_version;

typedef struct {
    int32_t device_type, device_id;
} sw_dl_device;

typedef struct {
    uint8_t code, bits;
    uint16_t lanes;
} sw_dl_dtype;

typedef struct {
    void *data;
    sw_dl_device device;
    int32_t ndim;
    sw_dl_dtype dtype;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} sw_dl_tensor;

typedef struct sw_dl_legacy {
    sw_dl_tensor dl_tensor;
    void *manager_ctx;
    void (*deleter)(struct sw_dl_legacy *);
} sw_dl_legacy;

typedef struct sw_dl_versioned {
    sw_dl_version version;
    void *manager_ctx;
    void (*deleter)(struct sw_dl_versioned *);
    uint64_t flags;
    sw_dl_tensor dl_tensor;
} sw_dl_versioned;

typedef struct sw_dl_api_header {
    sw_dl_version version;
    struct sw_dl_api_header *prev_api;
} sw_dl_api_header;

typedef void (*sw_dl_set_error)(void *context, const char *kind, const char *message);

typedef struct {
    sw_dl_api_header header;
    int (*managed_tensor_allocator)(sw_dl_tensor *, sw_dl_versioned **, void *, sw_dl_set_error);
    int (*managed_tensor_from_py_object_no_sync)(void *, sw_dl_versioned **);
    int (*managed_tensor_to_py_object_no_sync)(sw_dl_versioned *, void **);
    int (*dltensor_from_py_object_no_sync)(void *, sw_dl_tensor *);
    int (*current_work_stream)(int32_t, int32_t, void **);
} sw_dl_api;
