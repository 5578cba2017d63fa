#include "copy.h"
#include "dispatch.h"
#include "tiles.h"
#include "tiling.h"

bool sw_booleans_are_canonical(const sw_view *view) {
    _Alignas(SW_LINE) char scratch[SW_SMALL_SCRATCH];
    sw_tiles tiles; // large, and set field by field
    tiles.space = (sw_workspace){sw_active_kernels(), false, scratch, sizeof scratch};
    tiles.screens =
        sw_screen_prepare(&tiles.screen, tiles.space.kernels, SW_BOOL, SW_EXACT, SW_BOOL);
    if (!(view->traits & SW_STRIDED))
        return sw_screen_passes(&tiles.screen, view->data, view->count);
    tiles.writes = false;
    sw_cast_prepare(&tiles.cast, tiles.space.kernels, SW_BOOL, SW_EXACT, SW_BOOL);
    sw_tiling_prepare(&tiles.tiling, &tiles.space, view, NULL, true);
    return sw_tiles_copy(&tiles, view->data, view->data, 0, tiles.tiling.tiles);
}
