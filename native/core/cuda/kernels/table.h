// What the host tells a kernel. A launch serves a table of tasks, each with a range of its blocks.
#pragma once

#include <stdint.h>

#include "../../copy/changes.h"
#include "../../copy/minifloat_codes.h"

#define SW_EACH_KERNEL(X) X(runs) X(tiles) X(channels) X(general)
#define SW_AS_KERNEL(name) SW_KERNEL_##name,
typedef enum { SW_EACH_KERNEL(SW_AS_KERNEL) SW_KERNEL_COUNT } sw_kernel;

enum {
    SW_BLOCK_THREADS = 256,
    SW_TURNS = 4, // loads that a thread makes before it needs any of them
    SW_PACK = 16, // the widest access, in bytes
    SW_TILE_BYTES = SW_BLOCK_THREADS * SW_TURNS * SW_PACK,
    SW_LEAST_SKEW = 7, // a tile is padded by a word every 1 << skew bytes
    SW_TILE_WORDS = SW_TILE_BYTES / 4 + (SW_TILE_BYTES >> SW_LEAST_SKEW),
    SW_INLINE_TABLE = 4056, // CUDA 12.0 allows 4096 bytes of parameters
};

// The integers come first.
enum { SW_BOOLEAN, SW_SIGNED, SW_UNSIGNED, SW_DOUBLE, SW_SINGLE, SW_HALF, SW_BRAIN, SW_MINI };

// The casts that have code of their own, with the kind and size of each side.
#define SW_EACH_TUNED_CAST(X)                                                                      \
    X(SINGLE, 4, BRAIN, 2)                                                                         \
    X(SINGLE, 4, HALF, 2)                                                                          \
    X(BRAIN, 2, SINGLE, 4)                                                                         \
    X(HALF, 2, SINGLE, 4)                                                                          \
    X(DOUBLE, 8, SINGLE, 4)                                                                        \
    X(SINGLE, 4, DOUBLE, 8)                                                                        \
    X(SIGNED, 8, SIGNED, 4)                                                                        \
    X(SIGNED, 4, SIGNED, 8)                                                                        \
    X(UNSIGNED, 1, SINGLE, 4)                                                                      \
    X(BRAIN, 2, HALF, 2)                                                                           \
    X(HALF, 2, BRAIN, 2)
#define SW_TUNED_CAST(from, from_size, to, to_size) SW_CAST_##from##from_size##_##to##to_size
#define SW_AS_CAST(from, from_size, to, to_size) SW_TUNED_CAST(from, from_size, to, to_size),
enum { SW_CAST_NONE, SW_CAST_FILL, SW_CAST_BOOLEANS, SW_EACH_TUNED_CAST(SW_AS_CAST) SW_CAST_ANY };

// A complex element has two parts, each of this kind and size.
typedef struct {
    uint8_t kind, size, parts;
} sw_element;

// Innermost first. The multiplier divides by the extent.
typedef struct {
    uint32_t extent, multiplier;
    int64_t from_stride, to_stride;
} sw_kernel_axis;

// It is followed by its axes, over which a task's units of work are numbered. Ahead of those, the
// channels kernel has the channels' axis, and the tiles kernel has a whole tile's rows and columns.
typedef struct {
    uint32_t units;
    uint8_t ndim, cast, changes;
    uint8_t from_width, to_width; // the bytes of one load, and of one store
    uint8_t is_unaligned;         // so they are made a byte at a time
    sw_element from, to;
    union {
        sw_minifloat formats[2]; // of the two sides; cleared for one that is of another kind
        uint32_t fill[4];
    };
    uint8_t keeps_parts; // they are of one type on both sides
    uint8_t skew;
    uint16_t stored_count;            // the elements of one store
    uint16_t last_rows, last_columns; // of the tiles at the edges
} sw_kernel_layout;

typedef struct {
    uint32_t first_block; // first, so that a search reads no more than this
    uint32_t layout;      // in bytes from the table's start
    uint64_t from, to;
    uint64_t item; // what to report if a value does not fit
} sw_kernel_task;

// Without SW_STORE, the destination is only a second name for the source. With SW_LOCATE, which is
// for the general kernel, that address is reported in place of the item.
enum { SW_STORE = 1, SW_LOCATE = 2 };

typedef struct {
    uint64_t table;  // in the device's memory; 0 for the one below
    uint64_t report; // where the least of the failures is kept; 0 if nobody asks
    uint32_t tasks, flags;
    uint64_t inline_table[SW_INLINE_TABLE / 8];
} sw_launch;
