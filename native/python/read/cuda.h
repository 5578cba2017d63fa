// What a spec needs beyond its protocol in order to read CUDA memory without Python.
#pragma once

#include "../plan/request.h"
#include "source.h"

// The fields of an OnGpu, which guards.py describes. All are NULL for host memory.
typedef struct {
    PyObject *number, *current_stream, *lender, *export;
} OnGpu;

int cuda_reader_start(void);
int on_gpu_parse(OnGpu *gpu, PyObject *record);

// Completes a source that has been read by its attributes.
Outcome place_on_gpu(Source *source, PyObject *object, const OnGpu *gpu);

// Has the producer make the consumer's stream wait. It declines a move, and a stream in a capture.
Outcome export_to_stream(Source *source, PyObject *object, const OnGpu *gpu,
                         const Request *request);
