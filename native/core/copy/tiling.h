// Cuts a copy into tiles that suit the caches, and picks the kernel that moves them.
#pragma once

#include "tile.h"

// `source` has elements. `casts` says that they change on the way. Without a destination, the
// tiles follow the source's memory, and visit a broadcast element once.
void sw_tiling_prepare(sw_tiling *tiling, const sw_workspace *space, const sw_view *source,
                       const sw_view *destination, bool casts);
