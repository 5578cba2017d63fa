// Kernels for copies that are too large for the caches.
//
// A set with streaming stores defines STREAMS, end_streaming(), and stream_line(to, from), which
// writes one whole, aligned cache line.

// From `half` bytes to twice that, as two moves that may overlap.
INLINE void copy_halves(char *to, const char *from, int64_t bytes, int half) {
    if (half == 32) {
        copy_32(to, from);
        copy_32(to + bytes - 32, from + bytes - 32);
    } else {
        memcpy(to, from, half);
        memcpy(to + bytes - half, from + bytes - half, half);
    }
}

// `half` is 0 for cells longer than a line.
INLINE void move_cells(char *to, int64_t pitch, const char *from, int64_t rows, int64_t columns,
                       const sw_pattern *pattern, sw_prefetcher *ahead, int half) {
    const int64_t size = pattern->cell.size, down = pattern->row_stride,
                  group = half         ? 8
                          : size > 256 ? 1
                                       : 4;
    for (int64_t column = 0; column < columns; column += group) {
        const int64_t count = columns - column < group ? columns - column : group;
        const int64_t *offsets = pattern->column_offsets + column;
        sw_prefetch(ahead, rows * count * size);
        for (int64_t row = 0; row < rows; row++) {
            char *out = to + row * pitch + column * size;
            const char *in = from + row * down;
            if (half && count == group) {
#pragma GCC unroll 8
                for (int i = 0; i < 8; i++, out += size)
                    copy_halves(out, in + offsets[i], size, half);
                continue;
            }
            for (int64_t i = 0; i < count; i++, out += size)
                half ? copy_halves(out, in + offsets[i], size, half)
                     : copy_long(out, in + offsets[i], size);
        }
    }
}

static void strip_by_cells(char *to, int64_t pitch, const char *from, int64_t rows, int64_t columns,
                           const sw_pattern *pattern, sw_prefetcher *ahead) {
    const int64_t size = pattern->cell.size;
#define MOVE_CELLS(half) move_cells(to, pitch, from, rows, columns, pattern, ahead, half)
    size > 64   ? MOVE_CELLS(0)
    : size > 32 ? MOVE_CELLS(32)
    : size > 16 ? MOVE_CELLS(16)
    : size > 8  ? MOVE_CELLS(8)
    : size > 4  ? MOVE_CELLS(4)
    : size > 2  ? MOVE_CELLS(2)
                : MOVE_CELLS(1);
}

#ifdef LANES

// Takes a line's worth of each of a block's columns first. Those loads wait for the second-level
// cache together, and columns that are a power of two apart cannot evict each other half read.
INLINE void transpose_lines(char *to, int64_t pitch, const char *from, const int64_t *offsets,
                            sw_prefetcher *ahead, int size) {
    const int height = 16 / size, width = LANES * height;
    _Alignas(SW_LINE) char lines[LANES * 16][SW_LINE];
#pragma GCC unroll 8
    for (int i = 0; i < width; i++) {
        const char *in = from + offsets[i];
        for (int at = 0; at < SW_LINE; at += 16 * LANES)
            store(lines[i] + at, load(in + at));
    }
    if (size > 2) sw_prefetch(ahead, SW_LINE * width);
    for (int at = 0; at < SW_LINE; at += 16, to += height * pitch) {
        if (size <= 2) sw_prefetch(ahead, 16 * width);
        __asm__ volatile("" ::"r"(lines) : "memory"); // or the compiler undoes the copy
        transpose_block(to, pitch, lines[0] + at, SW_LINE, NULL, size);
    }
}

INLINE void transpose_strip(char *to, int64_t pitch, const char *from, int64_t rows,
                            int64_t columns, const int64_t *offsets, sw_prefetcher *ahead,
                            int size) {
    const bool by_lines = rows * size >= SW_LINE;
    const int64_t height = (by_lines ? SW_LINE : 16) / size, width = LANES * 16 / size;
    for (int64_t column = 0; column < columns; column += width) {
        if (column > columns - width) column = columns - width;
        if (!by_lines) sw_prefetch(ahead, rows * width * size);
        for (int64_t row = 0; row < rows; row += height) {
            if (row > rows - height) row = rows - height;
            char *out = to + row * pitch + column * size;
            if (by_lines)
                transpose_lines(out, pitch, from + row * size, offsets + column, ahead, size);
            else
                transpose_block(out, pitch, from + row * size, 0, offsets + column, size);
        }
    }
}

static void move_strip(char *to, int64_t pitch, const char *from, int64_t rows, int64_t columns,
                       const sw_pattern *pattern, sw_prefetcher *ahead) {
    const int64_t size = pattern->cell.size, *offsets = pattern->column_offsets;
    const bool narrow = columns * size < 16 * LANES;
    if (size > 16 || size & (size - 1) || llabs(pattern->row_stride) != size || rows * size < 16 ||
        (narrow && (pattern->row_stride < 0 || columns < 4))) {
        strip_by_cells(to, pitch, from, rows, columns, pattern, ahead);
        return;
    }
    // Too few columns are padded with the last. Each row's padding is overwritten by the next row.
    int64_t padded[16 * LANES];
    if (narrow) {
        for (int64_t i = 0; i * size < 16 * LANES; i++)
            padded[i] = offsets[i < columns ? i : columns - 1];
        offsets = padded;
        columns = 16 * LANES / size;
    }
    if (pattern->row_stride < 0) {
        from -= (rows - 1) * size;
        to += (rows - 1) * pitch;
        pitch = -pitch;
    }
    switch (size) {
    case 1: transpose_strip(to, pitch, from, rows, columns, offsets, ahead, 1); break;
    case 2: transpose_strip(to, pitch, from, rows, columns, offsets, ahead, 2); break;
    case 4: transpose_strip(to, pitch, from, rows, columns, offsets, ahead, 4); break;
    case 8: transpose_strip(to, pitch, from, rows, columns, offsets, ahead, 8); break;
    default: transpose_strip(to, pitch, from, rows, columns, offsets, ahead, 16);
    }
}

#else
#define move_strip strip_by_cells
#endif

#ifdef STREAMS

// Less than a line.
INLINE void copy_short(char *to, const char *from, int64_t bytes) {
#pragma GCC unroll 6
    for (int half = 32; half; half /= 2) {
        if (bytes < half) continue;
        copy_halves(to, from, bytes, half);
        return;
    }
}

// The partial lines at the ends take plain stores, which must read them first. So they are asked
// for at the start, and written last.
static void stream(char *to, const char *from, int64_t bytes, sw_prefetcher *ahead) {
    enum { BURST = 8 * SW_LINE };
    const int64_t head = -(uintptr_t)to & (SW_LINE - 1);
    if (bytes < head + SW_LINE) {
        sw_prefetch(ahead, bytes);
        memcpy(to, from, bytes);
        return;
    }
    const int64_t tail = (bytes - head) & (SW_LINE - 1), end = bytes - tail;
    if (head) __builtin_prefetch(to, 1);
    if (tail) __builtin_prefetch(to + end, 1);
    for (int64_t at = head; at < end;) {
        const int64_t stop = end - at < BURST ? end : at + BURST;
        sw_prefetch(ahead, stop - at);
        for (; at < stop; at += SW_LINE)
            stream_line(to + at, from + at);
    }
    if (head) copy_short(to, from, head);
    if (tail) copy_short(to + end, from + end, tail);
}

#endif
