// The inner loops of a copy. kernels_*.inc define them once; each isa_*.c compiles a set.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "../dtype.h"
#include "prefetch.h"

enum { SW_WINDOW = 16, SW_MAX_WINDOWS = 4 };

// A cell is what a column holds: one item, or a short innermost axis such as a pixel's channels.
typedef struct {
    int64_t size;
    int64_t pieces, piece_size, piece_stride; // one piece, if the source holds it contiguously
} sw_cell;

// Builds SW_WINDOW bytes of output, of which `cells` whole cells count, from a few loads.
typedef struct {
    int windows, cells;
    int64_t margin; // cells that must lie ahead for the loads and the store to stay in bounds
    int64_t offsets[SW_MAX_WINDOWS];
    uint8_t masks[SW_MAX_WINDOWS][SW_WINDOW]; // 0x80 takes nothing from that window
} sw_shuffle;

// How a tile lies in the source.
typedef struct {
    sw_cell cell;
    int64_t row_stride, column_stride;
    const int64_t *column_offsets; // of a panel, in place of the stride
    sw_shuffle shuffle;
} sw_pattern;

// Moves rows x columns cells into rows that are contiguous and `pitch` bytes apart.
typedef void (*sw_move)(char *to, int64_t pitch, const char *from, int64_t rows, int64_t columns,
                        const sw_pattern *pattern);

// Maps `count` contiguous values, at any alignment. False if one of them does not fit.
typedef bool (*sw_map_values)(char *restrict to, const char *restrict from, int64_t count,
                              const void *parameter);

// The bits that are set in `(value & keep) + bias` for any of `count` values.
typedef uint64_t (*sw_scan)(const char *from, int64_t count, uint64_t keep, uint64_t bias);

typedef struct {
    const char *name;
    sw_move rows;      // the source's rows are contiguous
    sw_move gather;    // any pattern
    sw_move shuffle;   // the pattern has a shuffle; NULL without vector instructions
    sw_move transpose; // the source's columns are contiguous, either way, in 1 to 16-byte cells
    // A move for a strip of a panel. It may write up to a line past the last row.
    void (*strip)(char *to, int64_t pitch, const char *from, int64_t rows, int64_t columns,
                  const sw_pattern *pattern, sw_prefetcher *ahead);
    // memcpy by stores that bypass the caches, which other threads see after `end_streaming`. Both
    // are NULL without such stores.
    void (*stream)(char *to, const char *from, int64_t bytes, sw_prefetcher *ahead);
    void (*end_streaming)(void);
    void (*strided)(char *to, int64_t to_step, const char *from, int64_t step, int64_t count,
                    int64_t size);

    sw_map_values cast[SW_ARITHMETIC_COUNT][SW_ARITHMETIC_COUNT]; // [from][to]
    sw_map_values from_float16, to_float16, from_bfloat16, to_bfloat16;
    sw_map_values to_float32; // from float64
    // These copy, and fail on a byte above 1, on a fraction, and on a float other than 0 and 1.
    sw_map_values require_boolean, require_whole[2], require_bit[2]; // of float32, float64
    // Rounding to odd, after which rounding again is exact: to float32, and to float64's 53 bits.
    sw_map_values round_to_odd, shorten_int64, shorten_uint64;
    // By the logarithm of the value's size.
    sw_map_values swap[4], negate_integer[4], negate_float[4], conjugate[4], add_imaginary[4];
    sw_map_values drop_imaginary[4]; // fails unless that part is zero
    sw_scan scan[4];
} sw_kernels;

extern const sw_kernels sw_kernels_portable, sw_kernels_avx2, sw_kernels_neon;
