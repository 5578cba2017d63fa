// The simulated driver's controls, and tensors in its memory and elsewhere.
#pragma once

#include "check.h"
#include "core/copy/job.h"

#define SIMULATED_FUNCTIONS(X)                                                                     \
    X(char *, arena, (int device))                                                                 \
    X(char *, contents, (const char *address))                                                     \
    X(void, pin, (int slot, const char *low, const char *high))                                    \
    X(uintptr_t, new_stream, (int device, int blocking))                                           \
    X(sw_cu_context, new_context, (int device))                                                    \
    X(void, finish, (int device, uintptr_t stream))                                                \
    X(void, finish_device, (int device))                                                           \
    X(bool, step, (void))                                                                          \
    X(void, run_by_itself, (double speed))                                                         \
    X(void, begin_capture, (uintptr_t stream))                                                     \
    X(void *, end_capture, (uintptr_t stream))                                                     \
    X(void, replay, (void *graph, uintptr_t stream))                                               \
    X(void, destroy_graph, (void *graph))                                                          \
    X(void, fail, (const char *name, int after, int times))                                        \
    X(int, calls, (const char *name))

#define SIMULATED_VARIABLES(X)                                                                     \
    X(int, violations)                                                                             \
    X(int, blocks_have_threads)                                                                    \
    X(int, spoiled_kernel)                                                                         \
    X(int, launches)                                                                               \
    X(int, live_events) X(size_t, pinned_bytes) X(size_t, allocated_bytes) X(size_t, crossed_bytes)

#define AS_FUNCTION(result, name, parameters) result(*name) parameters;
#define AS_VARIABLE(type, name) type *name;
extern struct simulation {
    SIMULATED_FUNCTIONS(AS_FUNCTION)
    SIMULATED_VARIABLES(AS_VARIABLE)
} sim;

// Makes the library that a test's first argument names the driver.
void simulate(int count, char **arguments);

typedef struct {
    sw_view view;
    int64_t shape[8], strides[8];
} tensor;

enum { HOST = -1 };

// A row-major matrix, or the transpose of one.
sw_view *matrix(tensor *self, int device, char *data, sw_dtype dtype, int64_t rows, int64_t columns,
                bool is_transposed);
