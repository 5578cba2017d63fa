// The part of NVIDIA's driver API that Strideway calls, declared here so that building needs no
// toolkit. tests/copy/cuda/header_check.c compares all of it with cuda.h.
#pragma once

#include <stddef.h>

typedef unsigned sw_cu_result, sw_cu_enum;
typedef unsigned long long sw_cu_address;
typedef struct CUctx_st *sw_cu_context;
typedef struct CUstream_st *sw_cu_stream;
typedef struct CUevent_st *sw_cu_event;
typedef struct CUmod_st *sw_cu_module;
typedef struct CUfunc_st *sw_cu_function;

// clang-format off
#define SW_CUDA_CONSTANTS(X) \
    X(CUDA_SUCCESS, 0) \
    X(CUDA_ERROR_NOT_READY, 600) \
    X(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906) \
    X(CU_EVENT_DISABLE_TIMING, 2) \
    X(CU_STREAM_NON_BLOCKING, 1) \
    X(CU_STREAM_CAPTURE_STATUS_NONE, 0) \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2) \
    X(CU_MEMHOSTALLOC_PORTABLE, 1) \
    X(CU_MEMORYTYPE_HOST, 1) \
    X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2) \
    X(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, 11) \
    X(CU_POINTER_ATTRIBUTE_RANGE_SIZE, 12) \
    X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)

// The name, the version suffix of its symbol, and the parameters.
#define SW_CUDA_FUNCTIONS(X) \
    X(cuInit, "", (unsigned)) \
    X(cuDriverGetVersion, "", (int *)) \
    X(cuGetErrorName, "", (sw_cu_result, const char **)) \
    X(cuDeviceGetCount, "", (int *)) \
    X(cuDeviceGet, "", (int *, int)) \
    X(cuDevicePrimaryCtxRetain, "", (sw_cu_context *, int)) \
    X(cuCtxGetCurrent, "", (sw_cu_context *)) \
    X(cuCtxGetDevice, "", (int *)) \
    X(cuCtxPushCurrent, "_v2", (sw_cu_context)) \
    X(cuCtxPopCurrent, "_v2", (sw_cu_context *)) \
    X(cuCtxSynchronize, "", (void)) \
    X(cuEventCreate, "", (sw_cu_event *, unsigned)) \
    X(cuEventDestroy, "_v2", (sw_cu_event)) \
    X(cuEventRecord, "", (sw_cu_event, sw_cu_stream)) \
    X(cuEventQuery, "", (sw_cu_event)) \
    X(cuEventSynchronize, "", (sw_cu_event)) \
    X(cuStreamCreate, "", (sw_cu_stream *, unsigned)) \
    X(cuStreamWaitEvent, "", (sw_cu_stream, sw_cu_event, unsigned)) \
    X(cuStreamSynchronize, "", (sw_cu_stream)) \
    X(cuStreamIsCapturing, "", (sw_cu_stream, sw_cu_enum *)) \
    X(cuThreadExchangeStreamCaptureMode, "", (sw_cu_enum *)) \
    X(cuPointerGetAttributes, "", (unsigned, sw_cu_enum *, void **, sw_cu_address)) \
    X(cuMemAlloc, "_v2", (sw_cu_address *, size_t)) \
    X(cuMemFree, "_v2", (sw_cu_address)) \
    X(cuMemHostAlloc, "", (void **, size_t, unsigned)) \
    X(cuMemFreeHost, "", (void *)) \
    X(cuModuleLoadData, "", (sw_cu_module *, const void *)) \
    X(cuModuleGetFunction, "", (sw_cu_function *, sw_cu_module, const char *)) \
    X(cuLaunchKernel, "", (sw_cu_function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, sw_cu_stream, void **, void **)) \
    X(cuMemcpyAsync, "", (sw_cu_address, sw_cu_address, size_t, sw_cu_stream)) \
    X(cuMemcpyPeerAsync, "", (sw_cu_address, sw_cu_context, sw_cu_address, sw_cu_context, size_t, sw_cu_stream)) \
    X(cuMemsetD8Async, "", (sw_cu_address, unsigned char, size_t, sw_cu_stream))
// clang-format on

#define SW_AS_CONSTANT(name, value) SW_##name = value,
enum { SW_CUDA_CONSTANTS(SW_AS_CONSTANT) };

// The default streams, as both the driver and DLPack spell them.
enum { SW_LEGACY_STREAM = 1, SW_PER_THREAD_STREAM = 2 };
