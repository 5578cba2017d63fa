#include "shuffle.h"

#include <string.h>

#include "../view.h"

enum { NOTHING = 0x80 };

// Covers the wanted bytes with windows. Each starts on a wanted byte and extends the way that the
// row runs, so it can leave the row only at the far end, which the margin guards.
static bool cover(sw_shuffle *shuffle, const int64_t *sources, int bytes, bool forward) {
    memset(shuffle->masks, NOTHING, sizeof shuffle->masks);
    shuffle->windows = 0;
    for (unsigned wanted = (1u << bytes) - 1; wanted;) {
        if (shuffle->windows == SW_MAX_WINDOWS) return false;
        int64_t edge = sources[__builtin_ctz(wanted)];
        for (int i = 0; i < bytes; i++) {
            if (wanted >> i & 1 && (sources[i] < edge) == forward) edge = sources[i];
        }
        const int64_t start = forward ? edge : edge - (SW_WINDOW - 1);
        for (int i = 0; i < bytes; i++) {
            const uint64_t index = (uint64_t)sources[i] - (uint64_t)start;
            if (!(wanted >> i & 1) || index >= SW_WINDOW) continue;
            shuffle->masks[shuffle->windows][i] = (uint8_t)index;
            wanted ^= 1u << i;
        }
        shuffle->offsets[shuffle->windows++] = start;
    }
    return true;
}

static bool design(sw_shuffle *shuffle, const sw_cell *cell, int64_t stride) {
    const int64_t step = sw_magnitude(stride);
    if (cell->size > SW_WINDOW || step == 0 || step > SW_WINDOW * SW_MAX_WINDOWS) return false;
    shuffle->cells = SW_WINDOW / (int)cell->size;

    int64_t sources[SW_WINDOW];
    int bytes = 0;
    for (int column = 0; column < shuffle->cells; column++) {
        for (int piece = 0; piece < cell->pieces; piece++) {
            for (int byte = 0; byte < cell->piece_size; byte++)
                sources[bytes++] = column * stride + piece * cell->piece_stride + byte;
        }
    }
    if (!cover(shuffle, sources, bytes, stride > 0)) return false;
    // A load and a store for each piece would do as well.
    if (shuffle->windows > shuffle->cells * cell->pieces - (cell->pieces == 1)) return false;

    // A full store, from one window whose both ends are wanted, cannot run ahead.
    const bool exact = bytes == SW_WINDOW && shuffle->windows == 1 &&
                       memchr(shuffle->masks[0], stride > 0 ? SW_WINDOW - 1 : 0, SW_WINDOW);
    shuffle->margin = shuffle->cells + (exact ? 0 : (SW_WINDOW + (int)step - 2) / (int)step);
    return true;
}

// Designing the masks takes a quarter of a 4 KiB copy's time, and a loop's copies share a layout.
bool sw_shuffle_prepare(sw_shuffle *shuffle, const sw_cell *cell, int64_t stride) {
    static _Thread_local struct {
        sw_cell cell; // no cell is empty, so the initial zeros match none
        int64_t stride;
        bool pays;
        sw_shuffle shuffle;
    } last;
    if (last.stride != stride || memcmp(&last.cell, cell, sizeof *cell)) {
        last.cell = *cell;
        last.stride = stride;
        last.pays = design(&last.shuffle, cell, stride);
    }
    *shuffle = last.shuffle;
    return last.pays;
}
