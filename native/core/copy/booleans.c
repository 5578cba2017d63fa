#include "copy.h"
#include "dispatch.h"
#include "tiles.h"
#include "tiling.h"

bool sw_booleans_are_canonical(const sw_view *view) {
    const sw_kernels *kernels = sw_active_kernels();
    if (!(view->traits & SW_STRIDED))
        return kernels->check_booleans(NULL, view->data, view->count, NULL);

    // A copy to nowhere, whose one step fails on a byte above 1.
    _Alignas(SW_LINE) char scratch[SW_SMALL_SCRATCH];
    sw_tiles tiles; // large, and set field by field
    tiles.space = (sw_workspace){kernels, false, scratch, sizeof scratch};
    tiles.cast = (sw_cast){1, 1, .steps = 1, .step = {{kernels->check_booleans, NULL, 1}}};
    tiles.writes = tiles.screens = false;
    sw_tiling_prepare(&tiles.tiling, &tiles.space, view, NULL, true);
    return sw_tiles_copy(&tiles, view->data, view->data, 0, tiles.tiling.tiles);
}
