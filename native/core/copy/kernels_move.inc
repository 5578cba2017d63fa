// Kernels that move bytes. Items are never touched as floats, so NaN payloads survive.
//
// A set with vector instructions defines LANES, the 16-byte lanes of its `vector`, and these:
//   load_lanes(low, high)   each lane from its own address; a set with one lane ignores `high`
//   load(from), store(to, v)
//   zip_low, zip_high(a, b, size)   interleave, within each lane, items of `size` bytes
//   window, load_window, store_window, pick(w, mask), merge(a, b)   16-byte table look-up

INLINE void copy_32(char *to, const char *from) {
#if LANES == 2
    store(to, load(from)); // the compiler would use two halves
#else
    memcpy(to, from, 32);
#endif
}

// At least 32 bytes. Up to a few hundred, the call to memcpy would cost as much as they do.
INLINE void copy_long(char *to, const char *from, int64_t bytes) {
    for (int64_t at = 0; at < bytes - 32; at += 32) {
        copy_32(to + at, from + at);
        __asm__ volatile("" ::: "memory"); // or the compiler turns the loop back into that call
    }
    copy_32(to + bytes - 32, from + bytes - 32);
}

static void move_rows(char *to, int64_t pitch, const char *from, int64_t rows, int64_t columns,
                      const sw_pattern *pattern) {
    const int64_t bytes = columns * pattern->cell.size, stride = pattern->row_stride;
    if (bytes < 32 || bytes > 512) {
        for (int64_t row = 0; row < rows; row++)
            memcpy(to + row * pitch, from + row * stride, bytes);
        return;
    }
    for (int64_t row = 0; row < rows; row++)
        copy_long(to + row * pitch, from + row * stride, bytes);
}

INLINE void gather_sized(char *restrict to, int64_t to_step, const char *restrict from,
                         int64_t step, int64_t count, int64_t size) {
    if (step == 0 && to_step == size) {
        for (int64_t i = 0; i < count; i++)
            memcpy(to + i * size, from, size);
        return;
    }
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_step, from + i * step, size);
}

static void gather_run(char *to, int64_t to_step, const char *from, int64_t step, int64_t count,
                       int64_t size) {
    switch (size) {
    case 1: gather_sized(to, to_step, from, step, count, 1); break;
    case 2: gather_sized(to, to_step, from, step, count, 2); break;
    case 3: gather_sized(to, to_step, from, step, count, 3); break;
    case 4: gather_sized(to, to_step, from, step, count, 4); break;
    case 6: gather_sized(to, to_step, from, step, count, 6); break;
    case 8: gather_sized(to, to_step, from, step, count, 8); break;
    case 12: gather_sized(to, to_step, from, step, count, 12); break;
    case 16: gather_sized(to, to_step, from, step, count, 16); break;
    default: gather_sized(to, to_step, from, step, count, size);
    }
}

static void move_gather(char *to, int64_t pitch, const char *from, int64_t rows, int64_t columns,
                        const sw_pattern *pattern) {
    const sw_cell cell = pattern->cell;
    const int64_t down = pattern->row_stride, across = pattern->column_stride;
    // Run down the columns when rows are too short to pay for a loop, or when that follows the
    // source and the tile is large enough for the order to matter.
    const bool by_column =
        (columns < 8 && rows > columns) || (rows >= 16 && down && llabs(down) < llabs(across));
    for (int64_t line = 0; line < (by_column ? columns : rows); line++) {
        for (int64_t piece = 0; piece < cell.pieces; piece++) {
            char *out = to + piece * cell.piece_size;
            const char *in = from + piece * cell.piece_stride;
            if (by_column)
                gather_run(out + line * cell.size, pitch, in + line * across, down, rows,
                           cell.piece_size);
            else
                gather_run(out + line * pitch, cell.size, in + line * down, across, columns,
                           cell.piece_size);
        }
    }
}

#ifdef LANES

INLINE void shuffle_rows(char *to, int64_t pitch, const char *from, int64_t rows, int64_t steps,
                         const sw_pattern *pattern, int windows) {
    const sw_shuffle *shuffle = &pattern->shuffle;
    const int64_t out_step = shuffle->cells * pattern->cell.size;
    const int64_t in_step = shuffle->cells * pattern->column_stride, down = pattern->row_stride;
    window masks[SW_MAX_WINDOWS];
    int64_t offsets[SW_MAX_WINDOWS];
    for (int i = 0; i < windows; i++) {
        masks[i] = load_window((const char *)shuffle->masks[i]);
        offsets[i] = shuffle->offsets[i];
    }
    for (int64_t row = 0; row < rows; row++) {
        char *out = to + row * pitch;
        const char *in = from + row * down;
#pragma GCC unroll 4
        for (int64_t step = 0; step < steps; step++, out += out_step, in += in_step) {
            window bytes = pick(load_window(in + offsets[0]), masks[0]);
            for (int i = 1; i < windows; i++)
                bytes = merge(bytes, pick(load_window(in + offsets[i]), masks[i]));
            store_window(out, bytes);
        }
    }
}

static void move_shuffle(char *to, int64_t pitch, const char *from, int64_t rows, int64_t columns,
                         const sw_pattern *pattern) {
    const sw_shuffle *shuffle = &pattern->shuffle;
    const int64_t steps =
        columns < shuffle->margin ? 0 : (columns - shuffle->margin) / shuffle->cells + 1;
    switch (shuffle->windows) {
    case 1: shuffle_rows(to, pitch, from, rows, steps, pattern, 1); break;
    case 2: shuffle_rows(to, pitch, from, rows, steps, pattern, 2); break;
    case 3: shuffle_rows(to, pitch, from, rows, steps, pattern, 3); break;
    default: shuffle_rows(to, pitch, from, rows, steps, pattern, 4);
    }
    const int64_t done = steps * shuffle->cells;
    if (done == columns) return;
    move_gather(to + done * pattern->cell.size, pitch, from + done * pattern->column_stride, rows,
                columns - done, pattern);
}

// Transposes n rows by LANES * n columns, n = 16 / size, by log2(n) perfect shuffles. The
// columns lie at `offsets`, or if that is NULL, `across` bytes apart.
INLINE void transpose_block(char *to, int64_t pitch, const char *from, int64_t across,
                            const int64_t *offsets, int size) {
    const int n = 16 / size;
    vector lines[16], zipped[16];
#pragma GCC unroll 16
    for (int i = 0; i < n; i++)
        lines[i] = offsets ? load_lanes(from + offsets[i], from + offsets[i + n])
                           : load_lanes(from + i * across, from + i * across + n * across);
#pragma GCC unroll 4
    for (int round = 1; round < n; round *= 2) {
#pragma GCC unroll 8
        for (int i = 0; i < n / 2; i++) {
            zipped[2 * i] = zip_low(lines[i], lines[i + n / 2], size);
            zipped[2 * i + 1] = zip_high(lines[i], lines[i + n / 2], size);
        }
#pragma GCC unroll 16
        for (int i = 0; i < n; i++)
            lines[i] = zipped[i];
    }
#pragma GCC unroll 16
    for (int i = 0; i < n; i++)
        store(to + i * pitch, lines[i]);
}

// Writes a whole cache line of each row at a time, where registers allow: rows that are a power of
// two apart evict each other. The last block of a row or column is moved back to overlap its
// neighbour, so there is no tail.
INLINE void transpose_sized(char *to, int64_t pitch, const char *from, int64_t across, int64_t rows,
                            int64_t columns, int size, int64_t width) {
    const int64_t height = 16 / size;
    for (int64_t column = 0; column < columns; column += width) {
        if (column > columns - width) column = columns - width;
        for (int64_t row = 0; row < rows; row += height) {
            if (row > rows - height) row = rows - height;
            char *out = to + row * pitch + column * size;
            const char *in = from + column * across + row * size;
#pragma GCC unroll 4
            for (int64_t part = 0; part < width; part += LANES * height) {
                // Or the compiler keeps an address for every column, more than it has registers.
                __asm__("" : "+r"(out), "+r"(in));
                transpose_block(out, pitch, in, across, NULL, size);
                out += 16 * LANES;
                in += LANES * height * across;
            }
        }
    }
}

static void move_transpose(char *to, int64_t pitch, const char *from, int64_t rows, int64_t columns,
                           const sw_pattern *pattern) {
    const int64_t size = pattern->cell.size, across = pattern->column_stride;
    const bool by_lines = size >= 4 && columns * size >= 64;
    if (rows * size < 16 || columns * size < 16 * LANES) {
        move_gather(to, pitch, from, rows, columns, pattern);
        return;
    }
    if (pattern->row_stride < 0) {
        from -= (rows - 1) * size;
        to += (rows - 1) * pitch;
        pitch = -pitch;
    }
#define TRANSPOSE(size, bytes)                                                                     \
    transpose_sized(to, pitch, from, across, rows, columns, size, (bytes) / size)
    switch (size) {
    case 1: TRANSPOSE(1, 16 * LANES); break;
    case 2: TRANSPOSE(2, 16 * LANES); break;
    case 4: by_lines ? TRANSPOSE(4, 64) : TRANSPOSE(4, 16 * LANES); break;
    case 8: by_lines ? TRANSPOSE(8, 64) : TRANSPOSE(8, 16 * LANES); break;
    default: by_lines ? TRANSPOSE(16, 64) : TRANSPOSE(16, 16 * LANES);
    }
}

#else
#define move_shuffle NULL
#define move_transpose move_gather
#endif
