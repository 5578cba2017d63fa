// Copies an item whose source is read from a file, a box at a time through a buffer in the cache.
#pragma once

#include "../file_reader.h"
#include "boxes.h"
#include "tile.h"

enum { SW_FILE_BUFFER = 512 << 10 };

typedef struct {
    sw_file_reader reader;
    bool has_failed; // to read, and not to cast
    _Alignas(SW_LINE) char buffer[SW_FILE_BUFFER];
} sw_file_copier;

// Copies what falls to [begin, end) of the item's `bytes`. `tiles` has the item's cast, and is left
// with any tiling.
bool sw_copy_from_file(sw_file_copier *copier, sw_tiles *tiles, const sw_copy_item *item,
                       int64_t begin, int64_t end, int64_t bytes);
