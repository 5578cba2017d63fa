#include <string.h>

#include "check.h"
#include "core/heap.h"
#include "core/memory.h"
#include "core/pages.h"
#include "core/platform.h"
#include "core/ranges.h"

enum { SLOTS = 24, RANGES = 300, MIB = 1 << 20 };

static uint64_t state;

static void blocks_are_aligned_zeroed_and_apart(size_t limit) {
    sw_pages_limit_cache(limit);
    sw_block blocks[SLOTS] = {0};
    size_t sizes[SLOTS] = {0};
    for (int turn = 0; turn < 600; turn++) {
        const int slot = (int)(next_random(&state) % SLOTS);
        char *old = blocks[slot].data;
        CHECK(!old || (old[0] == slot + 1 && old[sizes[slot] - 1] == slot + 1));
        sw_block_free(&blocks[slot]);
        CHECK(sw_pages_cached() <= limit);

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

static sw_block block_of(size_t size) {
    sw_block block;
    CHECK(sw_block_allocate(&block, size, 64, false));
    return block;
}

static void freed_neighbours_are_joined_and_extended(void) {
    sw_pages_limit_cache(64 * MIB);
    const sw_block first = block_of(MIB), second = block_of(3 * MIB), third = block_of(2 * MIB);
    sw_block_free(&first), sw_block_free(&third), sw_block_free(&second);
    const sw_block joined = block_of(6 * MIB);
    CHECK(joined.data == first.data && !sw_pages_cached());
    sw_block_free(&joined);
    const sw_block extended = block_of(9 * MIB);
    CHECK(extended.data == first.data && !sw_pages_cached());
    sw_block_free(&extended);
}

static void more_runs_than_the_cache_lists(void) {
    enum { BLOCKS = 1200 };
    static sw_block blocks[BLOCKS];
    sw_pages_limit_cache(SIZE_MAX);
    for (int i = 0; i < BLOCKS; i++)
        blocks[i] = block_of(MIB / 2);
    for (int i = 0; i < BLOCKS; i++)
        sw_block_free(&blocks[i * 2 % BLOCKS + i * 2 / BLOCKS]);
    CHECK(sw_pages_cached() > BLOCKS / 2 * (size_t)MIB / 2 &&
          sw_pages_cached() < BLOCKS * (size_t)MIB / 2);
    sw_pages_limit_cache(0);
    CHECK(!sw_pages_cached());
}

// A loop of small blocks does not keep what a large one left.
static void unneeded_pages_are_given_back(void) {
    sw_pages_limit_cache(64 * MIB);
    sw_block block = block_of(40 * MIB);
    sw_block_free(&block);
    for (int waits = 0; sw_pages_cached() > MIB; waits++) {
        CHECK(waits < 3000);
        block = block_of(MIB);
        sw_block_free(&block);
        sw_sleep(10000000);
    }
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
    freed_neighbours_are_joined_and_extended();
    blocks_are_aligned_zeroed_and_apart(0);
    blocks_are_aligned_zeroed_and_apart(20 * MIB + 1);
    blocks_are_aligned_zeroed_and_apart(SIZE_MAX);
    more_runs_than_the_cache_lists();
    unneeded_pages_are_given_back();
    resizing_keeps_bytes_and_alignment();
    ranges_agree_with_a_scan();
}
