// The CUDA kernels. `make kernels` turns them into ptx.inc, which is what a build uses.
//
// They are written in the C that C++ also accepts, and each block passes at most one barrier, so
// that the tests can run this same source on the host.
#ifdef __CUDACC__
#include "primitives.h"
#endif
#include "values.h"

INLINE uint64_t table_word(const sw_launch *launch, uint32_t byte) {
    return launch->table ? load_constant(launch->table + byte) : launch->inline_table[byte / 8];
}

#define DEFINE_READER(name, type)                                                                  \
    INLINE type name(const sw_launch *launch, uint32_t byte) {                                     \
        union {                                                                                    \
            type value;                                                                            \
            uint64_t words[sizeof(type) / 8];                                                      \
        } copy;                                                                                    \
        UNROLLED for (uint32_t i = 0; i < sizeof(type) / 8; i++) copy.words[i] =                   \
            table_word(launch, byte + 8 * i);                                                      \
        return copy.value;                                                                         \
    }
DEFINE_READER(read_task, sw_kernel_task)
DEFINE_READER(read_layout, sw_kernel_layout)
DEFINE_READER(read_axis, sw_kernel_axis)

// A block's share of a launch.
typedef struct {
    const sw_launch *launch;
    sw_kernel_task task;
    sw_kernel_layout layout;
    uint32_t block; // counted from the task's first
} assignment;

INLINE assignment find_assignment(const sw_launch *launch) {
    const uint32_t size = sizeof(sw_kernel_task);
    uint32_t found = 0;
    ROLLED for (uint32_t count = launch->tasks; count > 1; count -= count / 2) {
        const uint32_t middle = found + count / 2 * size;
        if ((uint32_t)table_word(launch, middle) <= BLOCK) found = middle;
    }
    const sw_kernel_task task = read_task(launch, found);
    const assignment mine = {launch, task, read_layout(launch, task.layout),
                             BLOCK - task.first_block};
    return mine;
}

INLINE sw_kernel_axis axis_of(const assignment *mine, int axis) {
    return read_axis(mine->launch,
                     mine->task.layout + sizeof mine->layout + axis * sizeof(sw_kernel_axis));
}

// After the first few, threads only read the report, so a tensor full of overflows is not slow.
INLINE void report(const sw_launch *launch, uint64_t failure) {
    if (launch->report && failure < PEEK(launch->report)) KEEP_LEAST(launch->report, failure);
}

// Leaves the quotient in `number`, which is below 2^31, and returns the remainder.
INLINE uint32_t divide(uint32_t *number, sw_kernel_axis axis) {
    const uint32_t whole = *number;
    *number =
        (multiply_high(whole, axis.multiplier) + whole) >> (32 - leading_zeros(axis.extent - 1));
    return whole - *number * axis.extent;
}

// Moves the addresses to the units of these numbers, over the axes from `first` on.
INLINE void seek(const assignment *mine, int first, int count, uint32_t *numbers, uint64_t *from,
                 uint64_t *to) {
    const int last = mine->layout.ndim - 1;
    ROLLED for (int i = first; i <= last; i++) {
        const sw_kernel_axis axis = axis_of(mine, i);
        UNROLLED for (int turn = 0; turn < count; turn++) {
            const uint32_t position = i < last ? divide(&numbers[turn], axis) : numbers[turn];
            from[turn] += position * (uint64_t)axis.from_stride;
            to[turn] += position * (uint64_t)axis.to_stride;
        }
    }
}

INLINE void load_turns(pack *values, const uint64_t *from, int width) {
    UNROLLED for (int turn = 0; turn < SW_TURNS; turn++) values[turn] = load(from[turn], width);
}

// A unit is what one load and one store move. Neighbouring threads take neighbouring units.
INLINE void copy_units(const sw_launch *launch, bool is_general) {
    const assignment mine = find_assignment(launch);
    const sw_kernel_layout *layout = &mine.layout;
    const uint32_t units = layout->units, first = mine.block * SW_TURNS * SW_BLOCK_THREADS + THREAD;
    if (first >= units) return;
    const int cast = layout->cast, from_width = layout->from_width, to_width = layout->to_width;
    const unsigned changes = layout->changes;
    const bool by_bytes = is_general && layout->is_unaligned;

    uint32_t numbers[SW_TURNS];
    uint64_t from[SW_TURNS], to[SW_TURNS];
    pack values[SW_TURNS];
    UNROLLED for (int turn = 0; turn < SW_TURNS; turn++) {
        const uint32_t number = first + turn * SW_BLOCK_THREADS;
        numbers[turn] = number < units ? number : first; // a load too many is cheaper than a branch
        from[turn] = mine.task.from, to[turn] = mine.task.to;
    }
    seek(&mine, 0, SW_TURNS, numbers, from, to);
    if (cast == SW_CAST_FILL) {
        const pack fill = {{layout->fill[0], layout->fill[1], layout->fill[2], layout->fill[3]}};
        UNROLLED for (int turn = 0; turn < SW_TURNS; turn++) values[turn] = fill;
    } else if (by_bytes) {
        UNROLLED for (int turn = 0; turn < SW_TURNS; turn++) values[turn] =
            load_bytes(from[turn], from_width);
    } else {
        WITH_WIDTH(from_width, load_turns(values, from, WIDTH))
    }

    // The turns move up a place each time, so that the casts' code exists once.
    ROLLED for (uint32_t done = 0; done < SW_TURNS * SW_BLOCK_THREADS && first + done < units;
                done += SW_BLOCK_THREADS) {
        bool lost = false;
        pack result = values[0];
        if (!is_general) cast_pack(&result, cast, changes, &lost);
        if (is_general && cast > SW_CAST_FILL) cast_element(&result, layout, &lost);
        if (lost) report(launch, is_general && launch->flags & SW_LOCATE ? to[0] : mine.task.item);
        if (launch->flags & SW_STORE)
            (by_bytes ? store_bytes(to[0], to_width, result) : store(to[0], to_width, result));
        UNROLLED for (int turn = 1; turn < SW_TURNS; turn++) values[turn - 1] = values[turn],
                                                                           to[turn - 1] = to[turn];
    }
}

// Aligned units of up to 16 bytes, with no cast or a tuned one.
INLINE void copy_runs(const sw_launch *launch) {
    copy_units(launch, false);
}

// Any cast at any alignment, an element at a time.
INLINE void copy_general(const sw_launch *launch) {
    copy_units(launch, true);
}

// A tile's rows lie along the source's densest axis, and its columns along the destination's.
// Shared memory holds it row after row. Either side's wide accesses may run over the end of a row
// or column, if the next one follows there.
typedef struct {
    char *shared;
    uint64_t from, to;
    sw_kernel_axis down, across;
    uint32_t rows, columns; // that exist, of the axes' extents
    uint32_t size, skew;
} tile;

// The padding puts the words that neighbouring threads read, some rows apart, in different banks.
INLINE char *tile_at(const tile *self, uint32_t byte) {
    return self->shared + byte + (byte >> self->skew << 2);
}

INLINE void fill_tile(const tile *self, int width) {
    const uint32_t bytes = self->rows * self->across.extent * self->size;
    const int shift = 31 - leading_zeros(self->size);
    ROLLED for (uint32_t first = THREAD * width; first < bytes;
                first += SW_TURNS * SW_BLOCK_THREADS * width) {
        pack values[SW_TURNS];
        UNROLLED for (int turn = 0; turn < SW_TURNS; turn++) {
            uint32_t row = (first + turn * SW_BLOCK_THREADS * width) >> shift;
            const uint32_t column = divide(&row, self->across);
            const uint64_t offset = row * (uint64_t)self->down.from_stride +
                                    column * (uint64_t)self->across.from_stride;
            values[turn] =
                load(self->from + (row < self->rows && column < self->columns ? offset : 0), width);
        }
        // Turns past the end still land inside the tile, where nothing reads them.
        UNROLLED for (int turn = 0; turn < SW_TURNS; turn++) {
            char *place = tile_at(self, first + turn * SW_BLOCK_THREADS * width);
            if (width == 1) *(uint8_t *)place = (uint8_t)values[turn].word[0];
            if (width == 2) *(uint16_t *)place = (uint16_t)values[turn].word[0];
            UNROLLED for (int word = 0; word < width / 4; word++)((uint32_t *)place)[word] =
                values[turn].word[word];
        }
    }
}

// `count` elements down a column, and on into the next.
INLINE void read_tile(pack *values, const tile *self, uint32_t row, uint32_t column, int count,
                      int size) {
    const uint32_t pitch = self->across.extent * size;
    uint32_t byte = row * pitch + column * size;
    UNROLLED for (int lane = 0; lane < SW_PACK / size; lane++) {
        if (lane && !(lane & (lane - 1)) && lane == count) break;
        const char *place = tile_at(self, byte);
        if (size < 4)
            set_lane(values, size, lane,
                     size == 1 ? *(const uint8_t *)place : *(const uint16_t *)place);
        UNROLLED for (int word = 0; word < size / 4; word++) values->word[lane * size / 4 + word] =
            ((const uint32_t *)place)[word];
        byte += pitch;
        if (++row == self->down.extent) row = 0, byte -= self->down.extent * pitch - size;
    }
}

// A transpose. A unit is a tile, which one block reads by rows and writes by columns.
INLINE void copy_tiles(const sw_launch *launch) {
    SHARED_TILE(shared);
    const assignment mine = find_assignment(launch);
    const sw_kernel_layout *layout = &mine.layout;
    tile self = {(char *)shared,
                 mine.task.from,
                 mine.task.to,
                 axis_of(&mine, 0),
                 axis_of(&mine, 1),
                 0,
                 0,
                 (uint32_t)layout->from.size * layout->from.parts,
                 layout->skew};
    uint32_t number = mine.block;
    const sw_kernel_axis tiles_down = axis_of(&mine, 2), tiles_across = axis_of(&mine, 3);
    const bool is_lowest = divide(&number, tiles_down) == tiles_down.extent - 1;
    const bool is_rightmost = divide(&number, tiles_across) == tiles_across.extent - 1;
    self.rows = is_lowest ? layout->last_rows : self.down.extent;
    self.columns = is_rightmost ? layout->last_columns : self.across.extent;
    number = mine.block;
    seek(&mine, 2, 1, &number, &self.from, &self.to);
    const int cast = layout->cast, count = layout->stored_count, to_width = layout->to_width;
    const unsigned changes = layout->changes;

    WITH_WIDTH(layout->from_width, fill_tile(&self, WIDTH))
    BARRIER();

    bool lost = false;
    ROLLED for (uint32_t first = THREAD * count; first < self.columns * self.down.extent;
                first += SW_BLOCK_THREADS * count) {
        uint32_t column = first;
        const uint32_t row = divide(&column, self.down);
        if (row >= self.rows) continue;
        pack values = {{0}};
        WITH_WIDTH(self.size, read_tile(&values, &self, row, column, count, WIDTH))
        if (cast == SW_CAST_ANY)
            cast_element(&values, layout, &lost);
        else
            cast_pack(&values, cast, changes, &lost);
        store(self.to + row * (uint64_t)self.down.to_stride +
                  column * (uint64_t)self.across.to_stride,
              to_width, values);
    }
    if (lost) report(launch, mine.task.item);
}

// Word `word` of the result, whose element i is the source's element `i * step % (total - 1)`. That
// is the transpose of a matrix with `step` columns; the last element stays.
INLINE uint32_t transposed_word(const pack *values, int word, int size, int total, int step) {
    uint32_t halves[2];
    UNROLLED for (int half = 0; half < 2; half++) {
        int places[2];
        UNROLLED for (int i = 0; i < 2; i++) {
            const int byte = 4 * word + 2 * half + i, element = byte / size;
            places[i] = (element == total - 1 ? element : element * step % (total - 1)) * size +
                        byte % size;
        }
        halves[half] = permute_bytes(values[places[0] / 16].word[places[0] / 4 % 4],
                                     values[places[1] / 16].word[places[1] / 4 % 4],
                                     places[0] % 4 | (4 + places[1] % 4) << 4);
    }
    return permute_bytes(halves[0], halves[1], 0x5410);
}

INLINE void deal_channels(uint64_t to, int64_t to_step, uint64_t from, int64_t from_step,
                          int channels, int size, bool splits) {
    pack values[4];
    UNROLLED for (int i = 0; i < channels; i++) values[i] =
        load(from + i * (uint64_t)from_step, SW_PACK);
    const int pixels = SW_PACK / size;
    UNROLLED for (int i = 0; i < channels; i++) {
        pack result;
        UNROLLED for (int word = 0; word < 4; word++) result.word[word] = transposed_word(
            values, 4 * i + word, size, channels * pixels, splits ? channels : pixels);
        store(to + i * (uint64_t)to_step, SW_PACK, result);
    }
}

// Between pixels of 3 or 4 narrow channels and their planes. A unit is 16 bytes of each plane.
INLINE void copy_channels(const sw_launch *launch) {
    const assignment mine = find_assignment(launch);
    uint32_t number = mine.block * SW_BLOCK_THREADS + THREAD;
    if (number >= mine.layout.units) return;
    uint64_t from = mine.task.from, to = mine.task.to;
    seek(&mine, 1, 1, &number, &from, &to);
    const sw_kernel_axis planes = axis_of(&mine, 0);
    const int size = mine.layout.from.size;
    const bool splits = planes.from_stride == size;
    const int64_t from_step = splits ? SW_PACK : planes.from_stride,
                  to_step = splits ? planes.to_stride : SW_PACK;
    UNROLLED for (int each = 0; each < 8; each++) {
        if (planes.extent == 3u + each % 2 && size == 1 + each / 2 % 2 && splits == each / 4)
            deal_channels(to, to_step, from, from_step, 3 + each % 2, 1 + each / 2 % 2, each / 4);
    }
}

SW_EACH_KERNEL(ENTRY)
