// Copies a panel a strip at a time: transposes it into the first-level cache, casts it there, and
// streams its rows out. Meanwhile the next panel's source is fetched into the second-level cache.
#pragma once

#include "tile.h"

// `follows` says that `this` was the `next` of the call before. False if an element does not fit.
bool sw_copy_panel(sw_tiles *self, const sw_tile *this, const sw_tile *next, bool follows);
