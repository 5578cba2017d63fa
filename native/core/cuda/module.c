#include "module.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "../memory.h"
#include "../platform.h"
#include "self_test.h"

static const char ptx[] =
#include "kernels/ptx.inc"
    ;

typedef struct module {
    struct module *next;
    sw_cu_context context;
    sw_cu_module handle;
    sw_stream stream; // for the self-test, which so stays out of any capture
    sw_cu_function functions[SW_KERNEL_COUNT];
    atomic_bool is_ready;
} module;

static _Atomic(module *) modules;
// No child needs this after a fork, since it cannot use the driver.
static pthread_mutex_t load_lock = PTHREAD_MUTEX_INITIALIZER;

static module *module_of(sw_cu_context context) {
    module *found = modules;
    while (found && found->context != context)
        found = found->next;
    return found;
}

static bool find_functions(module *self, sw_error *error) {
#define AS_NAME(name) "sw_" #name,
    static const char *const names[] = {SW_EACH_KERNEL(AS_NAME)};
    sw_cu_module handle = self->handle;
    if (!handle && !SW_CUDA(error, cuModuleLoadData, &handle, ptx)) return false;
    self->handle = handle;
    for (sw_kernel kernel = 0; kernel < SW_KERNEL_COUNT; kernel++) {
        if (!SW_CUDA(error, cuModuleGetFunction, &self->functions[kernel], handle, names[kernel]))
            return false;
    }
    return true;
}

// What an earlier attempt achieved is kept.
static module *load(int device, sw_cu_context context, sw_error *error) {
    module *self = module_of(context);
    if (!self) {
        if (!(self = sw_malloc(sizeof *self))) return sw_fail_for_memory(error), NULL;
        *self = (module){.next = modules, .context = context};
        modules = self;
    }
    if (self->is_ready) return self;
    bool pushed;
    if (!sw_cuda_enter(device, &pushed, error)) return NULL;
    self->is_ready = find_functions(self, error) &&
                     (self->stream.handle || sw_stream_create(device, &self->stream, error)) &&
                     sw_cuda_self_test(self->stream, self->functions, error);
    sw_cuda_leave(pushed);
    return self->is_ready ? self : NULL;
}

bool sw_cuda_load_kernels(int device, sw_cu_function functions[SW_KERNEL_COUNT], sw_error *error) {
    sw_cu_context context;
    if (!sw_cuda_context(device, &context, error)) return false;
    const module *found = module_of(context);
    if (!found || !found->is_ready) {
        pthread_mutex_lock(&load_lock);
        found = load(device, context, error);
        pthread_mutex_unlock(&load_lock);
    }
    if (found) memcpy(functions, found->functions, sizeof found->functions);
    return found;
}
