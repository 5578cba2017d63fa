#include "copy.h"
#include "dispatch.h"

#include "tiles.h"

bool sw_booleans_are_canonical(const sw_view *view) {
    const sw_kernels *kernels = sw_active_kernels();
    if (!(view->traits & SW_STRIDED))
        return kernels->check_booleans(NULL, view->data, view->count, NULL);

    // A copy to nowhere, whose one step fails on a byte above 1.
    _Alignas(64) char staging[SW_SMALL_STAGING];
    sw_tiles tiles; // large, and set field by field
    tiles.cast = (sw_cast){1, 1, .steps = 1, .step = {{kernels->check_booleans, NULL, 1}}};
    tiles.staging = staging;
    tiles.staging_size = sizeof staging;
    sw_tiles_prepare(&tiles, kernels, view, NULL);
    return sw_tiles_copy(&tiles, staging, view->data, 0, tiles.count);
}
