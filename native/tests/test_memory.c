#include <string.h>

#include "check.h"
#include "core/heap.h"
#include "core/memory.h"
#include "core/ranges.h"

enum { SLOTS = 24, RANGES = 300 };

static uint64_t state;

static void blocks_are_aligned_zeroed_and_apart(void) {
    sw_block blocks[SLOTS] = {0};
    size_t sizes[SLOTS] = {0};
    for (int turn = 0; turn < 600; turn++) {
        const int slot = (int)(next_random(&state) % SLOTS);
        char *old = blocks[slot].data;
        CHECK(!old || (old[0] == slot + 1 && old[sizes[slot] - 1] == slot + 1));
        sw_block_free(&blocks[slot]);

        const size_t size = sizes[slot] = (size_t)(next_random(&state) % 3 + 1)
                                          << next_random(&state) % 25;
        const size_t alignment = (size_t)1 << next_random(&state) % (turn % 4 ? 8 : 23);
        const bool zeroed = turn % 3 == 0;
        CHECK(sw_block_allocate(&blocks[slot], size, alignment, zeroed));
        char *data = blocks[slot].data;
        CHECK((uintptr_t)data % alignment == 0 && (!zeroed || !(data[0] | data[size - 1])));
        data[0] = data[size - 1] = (char)(slot + 1);
    }
    for (int slot = 0; slot < SLOTS; slot++)
        sw_block_free(&blocks[slot]);
    CHECK(!sw_block_allocate(blocks, (size_t)1 << 50, 64, false));
}

static void resizing_keeps_bytes_and_alignment(void) {
    for (size_t alignment = 16; alignment <= 8192; alignment *= 2) {
        char *memory = memcpy(sw_heap_allocate(9, alignment, false), "contents", 9);
        for (int turn = 0; turn < 40; turn++) {
            memory = sw_heap_resize(memory, 9 + ((size_t)1 << next_random(&state) % 21), alignment);
            CHECK((uintptr_t)memory % alignment == 0 && !strcmp(memory, "contents"));
        }
        sw_heap_free(memory);
    }
}

static void ranges_agree_with_a_scan(void) {
    static sw_range ranges[RANGES];
    bool present[RANGES] = {false};
    sw_range *root = NULL;
    for (int turn = 0; turn < 20000; turn++) {
        const int chosen = (int)(next_random(&state) % RANGES);
        if (!present[chosen]) {
            ranges[chosen].low = next_random(&state) % 500 * 16;
            ranges[chosen].high = ranges[chosen].low + 1 + next_random(&state) % 60;
        }
        root = (present[chosen] ? sw_ranges_remove : sw_ranges_insert)(root, &ranges[chosen]);
        present[chosen] ^= true;

        const uintptr_t low = next_random(&state) % 8000, high = low + 1 + next_random(&state) % 9;
        bool expected = false;
        for (int i = 0; i < RANGES; i++)
            expected |= present[i] && ranges[i].low < high && low < ranges[i].high;
        CHECK(sw_ranges_overlap(root, low, high) == expected);
    }
}

int main(void) {
    blocks_are_aligned_zeroed_and_apart();
    resizing_keeps_bytes_and_alignment();
    ranges_agree_with_a_scan();
}
