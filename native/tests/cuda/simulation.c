#include "simulation.h"

#include <dlfcn.h>

struct simulation sim;

void simulate(int count, char **arguments) {
    const char *problem;
    CHECK(count >= 2);
    void *library = sw_open_library(arguments[1], &problem);
    CHECK(library);
#define FIND_FUNCTION(result, name, parameters)                                                    \
    CHECK(sim.name = (result(*) parameters)sw_find_function(library, "sim_" #name));
#define FIND_VARIABLE(type, name) CHECK(sim.name = dlsym(library, "sim_" #name));
    SIMULATED_FUNCTIONS(FIND_FUNCTION)
    SIMULATED_VARIABLES(FIND_VARIABLE)
    sw_cuda_use_library(arguments[1]);
    CHECK(sw_cuda_open(&(sw_error){0}));
}

sw_view *matrix(tensor *self, int device, char *data, sw_dtype dtype, int64_t rows, int64_t columns,
                bool is_transposed) {
    const int64_t size = sw_itemsize(dtype);
    const sw_dl_device place = {device == HOST ? SW_DL_CPU : SW_DL_CUDA,
                                device == HOST ? 0 : device};
    *self =
        (tensor){{data, place, dtype, .ndim = 2, .shape = self->shape, .strides = self->strides},
                 {rows, columns},
                 {size, rows * size}};
    CHECK(sw_view_validate(&self->view, is_transposed, &(sw_error){0}));
    return &self->view;
}
