// Copies the tiles of one layout: moves each, passes it through the cast, and stores it.
#pragma once

#include "tile.h"

// Copies tiles [begin, end), given each side's element zero. False if an element does not fit.
bool sw_tiles_copy(sw_tiles *tiles, char *to, const char *from, int64_t begin, int64_t end);
