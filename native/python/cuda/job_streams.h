// Orders and fences the streams of a job, once for all of its tensors.
#pragma once

#include "../read/gather.h"
#include "streams.h"

typedef enum {
    USE_READ_IMMUTABLE,
    USE_READ,       // the tensor's next write waits for the job, if its stream is known
    USE_READ_FIRST, // and if not, the host does
    USE_WRITE_NEW,  // nobody else has the tensor yet
    USE_WRITE,
} Use;

typedef struct {
    sw_stream stream;
    PyObject *object; // see streams.h
    bool is_written, follows;
} UsedStream;

// A zeroed one is empty.
typedef struct {
    PyObject *asked; // `stream=`, borrowed; may be NULL
    UsedStream *used;
    Py_ssize_t count, capacity;
    PyObject *sources, *destinations; // lists of their owners
    size_t source_bytes;
    bool host_waits;
    // One for each GPU, on which its work is queued.
    sw_stream *working;
    PyObject **working_objects;
    int working_count;
} JobStreams;

// For a tensor on a GPU.
int job_streams_add(JobStreams *streams, const Part *tensor, Use use);

// Chooses the working streams, and makes them wait for the others.
int job_streams_begin(JobStreams *streams);

// Once the work has been queued. A pending exception is kept, and says that the job has failed.
int job_streams_end(JobStreams *streams);

void job_streams_clear(JobStreams *streams);
