#include "from_file.h"

#include "tiles.h"
#include "tiling.h"

enum {
    LONGEST_GAP = 1 << 10,     // that costs less to read than another system call does
    SHORTEST_DIRECT = 4 << 10, // of the runs that are read straight into the destination
    DESTINATION_RUN = 8 * SW_LINE,
};

// How a part lies in the buffer: as the file has it from `first_joined` on, which is one read, and
// with the axes before that packed.
typedef struct {
    int first_joined;
    int64_t pitches[SW_MAX_RANK];
} buffering;

// Starts the blocks off so that the destination gets a few whole lines at a time, however it is
// permuted. Returns their product.
static int64_t reserve_blocks(sw_box *box, int first, int64_t to_size) {
    for (int i = 0; i < box->ndim; i++)
        box->axes[i].block = i < first ? box->axes[i].extent : 1;
    int64_t count = 1;
    for (int i = box->ndim; i-- > first;) {
        sw_axis *axis = &box->axes[i];
        if (axis->block > 1 || sw_magnitude(axis->to_stride) != count * to_size) continue;
        axis->block = sw_clamp(DESTINATION_RUN / (count * to_size), axis->extent);
        count *= axis->block;
        if (axis->block > 1) i = box->ndim;
    }
    return count;
}

// Grows the blocks in the file's order, until they fill the buffer.
static void plan_buffer(buffering *plan, sw_box *box, int first, const sw_cast *cast, bool writes) {
    int64_t reserved = reserve_blocks(box, first, writes ? cast->to_size : cast->from_size);
    int64_t size = cast->from_size;
    plan->first_joined = box->ndim;
    for (int i = box->ndim; i-- > first;) {
        sw_axis *axis = &box->axes[i];
        const bool joins = plan->first_joined == i + 1 && axis->from_stride <= size + LONGEST_GAP;
        const int64_t pitch = plan->pitches[i] = joins ? axis->from_stride : size;
        reserved /= axis->block;
        axis->block = sw_clamp((SW_FILE_BUFFER / reserved - size) / pitch + 1, axis->extent);
        if (axis->block < axis->extent && axis->block > SW_LINE) axis->block &= -SW_LINE;
        size += (axis->block - 1) * pitch;
        plan->first_joined -= joins;
    }
}

typedef struct {
    sw_file_copier *copier;
    const sw_file *file;
    const sw_box *part;
    const int64_t *pitches; // NULL if the runs go to the destination
    int first_joined;
    int64_t length;
} run_reader;

static bool read_runs(const run_reader *self, int axis, uintptr_t to, uintptr_t from) {
    if (axis == self->first_joined) {
        self->copier->has_failed =
            !sw_file_read(&self->copier->reader, self->file, (char *)to, from, self->length);
        return !self->copier->has_failed;
    }
    const sw_axis *along = &self->part->axes[axis];
    const int64_t pitch = self->pitches ? self->pitches[axis] : along->to_stride;
    for (int64_t i = 0; i < along->extent; i++) {
        if (!read_runs(self, axis + 1, to + i * pitch, from + i * along->from_stride)) return false;
    }
    return true;
}

static bool copy_buffered(sw_tiles *tiles, const sw_copy_item *item, const sw_box *part) {
    sw_view from = {.dtype = item->source->dtype};
    sw_view to = {.dtype = (tiles->writes ? item->destination : item->source)->dtype};
    int64_t extents[3 * SW_MAX_RANK];
    sw_box_describe(part, &from, &to, extents);
    sw_tiling_prepare(&tiles->tiling, &tiles->space, &from, tiles->writes ? &to : NULL,
                      tiles->cast.steps);
    return sw_tiles_copy(tiles, to.data, from.data, 0, tiles->tiling.tiles);
}

bool sw_copy_from_file(sw_file_copier *copier, sw_tiles *tiles, const sw_copy_item *item,
                       int64_t begin, int64_t end, int64_t bytes) {
    const int64_t size = tiles->cast.from_size;
    const bool only_moves = tiles->writes && !tiles->cast.steps;
    sw_box box, part;
    sw_box_of(&box, item, tiles->writes ? SW_COPY_WRITE : SW_COPY_CHECK);
    sw_box_follow_source(&box);
    const int repeats = sw_box_lift_repeats(&box), last = box.ndim - 1;
    const sw_axis *inner = &box.axes[last];
    const bool is_direct = only_moves && !repeats && inner->from_stride == size &&
                           inner->to_stride == size &&
                           (!last || inner->extent * size >= SHORTEST_DIRECT);
    buffering plan;
    if (!is_direct) plan_buffer(&plan, &box, repeats, &tiles->cast, tiles->writes);
    const int64_t parts =
        is_direct ? sw_box_cut(&box, 0, SW_FILE_BUFFER / size) : sw_box_count_parts(&box);

    run_reader reader = {copier,
                         item->file,
                         &part,
                         is_direct ? NULL : plan.pitches,
                         is_direct ? last : plan.first_joined,
                         0};
    const int64_t stop = sw_share_of(end, bytes, parts);
    for (int64_t number = sw_share_of(begin, bytes, parts); number < stop; number++) {
        sw_box_part(&part, &box, number);
        reader.length = size;
        for (int i = reader.first_joined; i <= last; i++)
            reader.length += (part.axes[i].extent - 1) * part.axes[i].from_stride;
        if (!read_runs(&reader, repeats, is_direct ? part.to : (uintptr_t)copier->buffer,
                       part.from))
            return false;
        if (is_direct) continue;
        part.from = (uintptr_t)copier->buffer;
        for (int i = repeats; i <= last; i++)
            part.axes[i].from_stride = plan.pitches[i];
        if (!copy_buffered(tiles, item, &part)) return false;
    }
    return true;
}
