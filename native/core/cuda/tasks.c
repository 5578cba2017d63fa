#include "tasks.h"

#include <string.h>

#include "../copy/cast.h"
#include "../copy/minifloat.h"

enum {
    SHORTEST_SPLIT_RUN = 1024, // elements: a shorter run is not worth a second task
    SMALLEST_TILE = 256,       // elements: with fewer, most of a block's threads are idle
};

_Static_assert(offsetof(sw_task_plan, axes) ==
                       offsetof(sw_task_plan, layout) + sizeof(sw_kernel_layout) &&
                   sizeof(sw_kernel_layout) % 8 == 0,
               "a table is read in whole words");

// Values

static sw_element element_of(sw_dtype dtype) {
    const sw_dtype part = sw_dtype_part(dtype);
    const char kind = sw_dtypes[part].kind;
    return (sw_element){kind == 'b'           ? SW_BOOLEAN
                        : kind == 'i'         ? SW_SIGNED
                        : kind == 'u'         ? SW_UNSIGNED
                        : part == SW_FLOAT64  ? SW_DOUBLE
                        : part == SW_FLOAT32  ? SW_SINGLE
                        : part == SW_FLOAT16  ? SW_HALF
                        : part == SW_BFLOAT16 ? SW_BRAIN
                                              : SW_MINI,
                        sw_dtypes[part].size, part == dtype ? 1 : 2};
}

static int size_of(sw_element element) {
    return element.size * element.parts;
}

static uint8_t choose_cast(sw_element from, sw_element to, unsigned changes) {
    if (changes & ~SW_EXACT || from.parts + to.parts > 2) return SW_CAST_ANY;
    if (from.kind == SW_BOOLEAN && to.kind == SW_BOOLEAN) return SW_CAST_BOOLEANS;
#define TRY(from_kind, from_size, to_kind, to_size)                                                \
    if (from.kind == SW_##from_kind && from.size == from_size && to.kind == SW_##to_kind &&        \
        to.size == to_size)                                                                        \
        return SW_TUNED_CAST(from_kind, from_size, to_kind, to_size);
    SW_EACH_TUNED_CAST(TRY)
    return SW_CAST_ANY;
}

sw_kernel_layout sw_layout_of_move(int64_t item_size) {
    const sw_element bytes = {SW_UNSIGNED, (uint8_t)item_size, 1};
    return (sw_kernel_layout){.cast = SW_CAST_NONE, .from = bytes, .to = bytes};
}

sw_kernel_layout sw_layout_of_fill(const char *element, int64_t item_size) {
    sw_kernel_layout layout = sw_layout_of_move(item_size);
    layout.cast = SW_CAST_FILL;
    for (int64_t at = 0; at < SW_PACK; at += item_size)
        memcpy((char *)layout.fill + at, element, item_size);
    return layout;
}

sw_kernel_layout sw_layout_of_cast(sw_dtype from, unsigned pending, sw_dtype to) {
    if (sw_cast_only_moves(from, pending, to)) return sw_layout_of_move(sw_itemsize(to));
    sw_kernel_layout layout = {
        .from = element_of(from), .to = element_of(to), .changes = (uint8_t)pending};
    layout.cast = choose_cast(layout.from, layout.to, pending);
    layout.keeps_parts = sw_dtype_part(from) == sw_dtype_part(to) && from != SW_BOOL;
    if (layout.from.kind == SW_MINI) layout.formats[0] = *sw_minifloat_format(from);
    if (layout.to.kind == SW_MINI) layout.formats[1] = *sw_minifloat_format(to);
    return layout;
}

// Axes

// The multiplier is Granlund and Montgomery's, for a shift of ceil(log2(extent)).
static void add_axis(sw_task_plan *plan, int64_t extent, int64_t from_stride, int64_t to_stride) {
    const int shift = extent > 1 ? 64 - __builtin_clzll((uint64_t)extent - 1) : 0;
    const uint64_t multiplier = (((1ull << shift) - extent) << 32) / extent + 1;
    plan->axes[plan->layout.ndim++] =
        (sw_kernel_axis){(uint32_t)extent, (uint32_t)multiplier, from_stride, to_stride};
}

// Adds the axes before the innermost, except `skipped`, and counts the units from axis `first` on.
static void add_outer_axes(sw_task_plan *plan, const sw_box *box, int skipped, int first,
                           uint32_t units_per_block) {
    for (int i = box->ndim - 1; i--;) {
        const sw_axis *axis = &box->axes[i];
        if (i != skipped) add_axis(plan, axis->extent, axis->from_stride, axis->to_stride);
    }
    plan->layout.units = 1;
    for (int i = first; i < plan->layout.ndim; i++)
        plan->layout.units *= plan->axes[i].extent;
    plan->blocks = (plan->layout.units - 1) / units_per_block + 1;
}

// Whatever power of two divides one of these also divides the address of every row on that side.
typedef struct {
    uint64_t from, to;
} alignment;

static alignment alignment_of(const sw_box *box, int skipped) {
    alignment bits = {box->from, box->to};
    for (int i = 0; i < box->ndim - 1; i++) {
        if (i != skipped) bits.from |= box->axes[i].from_stride, bits.to |= box->axes[i].to_stride;
    }
    return bits;
}

// The most elements, up to `most`, that one access can move at such addresses.
static int64_t lanes_at(uint64_t bits, int size, int64_t most) {
    bits |= (uint64_t)(most * size);
    return (int64_t)(bits & -bits) / size;
}

static int64_t most_lanes(const sw_kernel_layout *layout) {
    const int from = size_of(layout->from), to = size_of(layout->to);
    return layout->cast == SW_CAST_ANY ? 1 : SW_PACK / (from > to ? from : to);
}

// Kernels

static int64_t plan_units(sw_task_plan *plan, const sw_box *box, sw_kernel kernel) {
    sw_kernel_layout *layout = &plan->layout;
    const sw_axis *inner = &box->axes[box->ndim - 1];
    const int from_size = size_of(layout->from), to_size = size_of(layout->to);
    int64_t lanes = 1;
    if (kernel == SW_KERNEL_runs && inner->to_stride == to_size &&
        (inner->from_stride == from_size || layout->cast == SW_CAST_FILL)) {
        const alignment bits = alignment_of(box, -1);
        lanes = lanes_at(bits.from, from_size, lanes_at(bits.to, to_size, most_lanes(layout)));
        if (inner->extent < SHORTEST_SPLIT_RUN) lanes = lanes_at(inner->extent, 1, lanes);
    }
    plan->kernel = kernel;
    layout->from_width = (uint8_t)(lanes * from_size),
    layout->to_width = (uint8_t)(lanes * to_size);
    add_axis(plan, inner->extent / lanes, inner->from_stride * lanes, inner->to_stride * lanes);
    add_outer_axes(plan, box, -1, 0, SW_TURNS * SW_BLOCK_THREADS);
    return inner->extent % lanes;
}

static bool plan_channels(sw_task_plan *plan, const sw_box *box, int densest) {
    const sw_axis *down = &box->axes[box->ndim - 1], *across = &box->axes[densest];
    const int size = plan->layout.from.size;
    const bool splits = across->extent < down->extent;
    const sw_axis *planes = splits ? across : down, *pixels = splits ? down : across;
    const alignment bits = alignment_of(box, densest);
    const int64_t pixel = splits ? pixels->from_stride : pixels->to_stride;
    const int64_t plane = splits ? planes->to_stride : planes->from_stride;
    if (plan->layout.cast != SW_CAST_NONE || size > 2 || planes->extent < 3 || planes->extent > 4 ||
        across->from_stride != size || down->to_stride != size || pixel != planes->extent * size ||
        (bits.from | bits.to | plane | pixels->extent * size) % SW_PACK)
        return false;
    const int lanes = SW_PACK / size;
    plan->kernel = SW_KERNEL_channels;
    add_axis(plan, planes->extent, planes->from_stride, planes->to_stride);
    add_axis(plan, pixels->extent / lanes, pixels->from_stride * lanes, pixels->to_stride * lanes);
    add_outer_axes(plan, box, densest, 1, SW_BLOCK_THREADS);
    return true;
}

// One side of a tile: lines along which that side is dense, and the axis that numbers them.
typedef struct {
    int64_t extent, block, last, stride;
} tile_side;

static int64_t block_within(int64_t extent, int64_t room) {
    return extent <= room ? extent : 1ll << (63 - __builtin_clzll((uint64_t)room));
}

// Short lines that follow each other in memory are accessed as one.
static int64_t lanes_of_tile(tile_side line, tile_side lines, uint64_t bits, int size,
                             int64_t most) {
    if (line.stride != size) return 1;
    if (line.block == line.extent && lines.stride == line.extent * size)
        return lanes_at(bits | (lines.block | lines.last) * lines.stride, size, most);
    return lanes_at(bits | lines.stride | (line.block | line.last) * size, size, most);
}

static bool plan_tiles(sw_task_plan *plan, const sw_box *box, int densest) {
    sw_kernel_layout *layout = &plan->layout;
    const sw_axis *down = &box->axes[box->ndim - 1], *across = &box->axes[densest];
    const int from_size = size_of(layout->from), to_size = size_of(layout->to);
    const int64_t room = SW_TILE_BYTES / from_size, side = 1 << __builtin_ctzll((uint64_t)room) / 2;
    const int64_t rows = block_within(down->extent, room / block_within(across->extent, side));
    const int64_t columns = block_within(across->extent, room / rows);
    if (rows * columns < SMALLEST_TILE) return false;
    layout->last_rows = (uint16_t)((down->extent - 1) % rows + 1);
    layout->last_columns = (uint16_t)((across->extent - 1) % columns + 1);

    const alignment bits = alignment_of(box, densest);
    tile_side row = {across->extent, columns, layout->last_columns, across->from_stride};
    tile_side column = {down->extent, rows, layout->last_rows, down->from_stride};
    const int64_t loaded = lanes_of_tile(row, column, bits.from, from_size, SW_PACK / from_size);
    row.stride = across->to_stride, column.stride = down->to_stride;
    const int64_t stored = lanes_of_tile(column, row, bits.to, to_size, most_lanes(layout));
    layout->from_width = (uint8_t)(loaded * from_size),
    layout->to_width = (uint8_t)(stored * to_size);
    layout->stored_count = (uint16_t)stored;
    // Neighbouring threads read `stored` rows apart.
    layout->skew = (uint8_t)(63 - __builtin_clzll((uint64_t)(stored * columns * from_size) |
                                                  1 << SW_LEAST_SKEW));

    plan->kernel = SW_KERNEL_tiles;
    add_axis(plan, rows, down->from_stride, down->to_stride);
    add_axis(plan, columns, across->from_stride, across->to_stride);
    add_axis(plan, (down->extent - 1) / rows + 1, down->from_stride * rows, down->to_stride * rows);
    add_axis(plan, (across->extent - 1) / columns + 1, across->from_stride * columns,
             across->to_stride * columns);
    add_outer_axes(plan, box, densest, 2, 1);
    return true;
}

int64_t sw_plan_task(sw_task_plan *plan, const sw_box *box, const sw_kernel_layout *values,
                     unsigned flags) {
    sw_kernel_layout *layout = memcpy(&plan->layout, values, sizeof *values);
    const int last = box->ndim - 1;
    const alignment bits = alignment_of(box, -1);
    layout->is_unaligned =
        (bits.from | box->axes[last].from_stride) & (size_of(layout->from) - 1) ||
        (flags & SW_STORE && (bits.to | box->axes[last].to_stride) & (size_of(layout->to) - 1));
    if (layout->is_unaligned || flags & SW_LOCATE) return plan_units(plan, box, SW_KERNEL_general);
    const int densest = flags & SW_STORE ? sw_densest_axis(box->axes, box->ndim) : last;
    if (densest != last && (plan_channels(plan, box, densest) || plan_tiles(plan, box, densest)))
        return 0;
    return plan_units(plan, box, layout->cast == SW_CAST_ANY ? SW_KERNEL_general : SW_KERNEL_runs);
}
