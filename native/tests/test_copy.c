// Seeded scenarios. The portable casts, which are the reference here, are compared with NumPy's in
// tests/core/test_copy_engine.py.
#include <string.h>

#include "check.h"
#include "core/copy/cast.h"
#include "core/copy/copy.h"
#include "core/copy/dispatch.h"
#include "permutation.h"
#include "scenario.h"

// ThreadSanitizer runs these many times slower, and a race needs threads more than new shapes.
#ifdef __SANITIZE_THREAD__
enum { SCENARIOS = 4000, PERMUTATIONS = 24, RUN = 16 };
#else
enum { SCENARIOS = 10000, PERMUTATIONS = 200, RUN = 16 };
#endif

// Noise nearly always overflows a narrow float, so these are tried around every float16.
static void check_rounding(const sw_kernels *kernels, sw_dtype dtype) {
    sw_cast cast, reference;
    sw_cast_prepare(&cast, kernels, SW_FLOAT32, 0, dtype);
    sw_cast_prepare(&reference, &sw_kernels_portable, SW_FLOAT32, 0, dtype);
    for (uint32_t high = 0; high < 0x7F800; high++) {
        uint32_t values[RUN];
        char got[RUN * 2], expected[RUN * 2];
        for (uint32_t i = 0; i < RUN; i++)
            values[i] = (high << 12) + i % 3 - (high > 0) + (i / 8 << 31);
        const bool fits = sw_cast_run(&reference, expected, (char *)values, RUN);
        CHECK(sw_cast_run(&cast, got, (char *)values, RUN) == fits);
        CHECK(!fits || !memcmp(got, expected, sizeof got));
    }
}

// Checking skips the casts that cannot fail, so each is tried on every pattern of the top 16 bits.
static void check_safe_casts(void) {
    enum { PATTERNS = 1 << 16 };
    static char values[PATTERNS * 16], results[PATTERNS * 16];
    for (sw_dtype from = 0; from < SW_DTYPE_COUNT; from++) {
        const int64_t size = sw_itemsize(sw_dtype_part(from)), count = size == 1 ? 256 : PATTERNS;
        for (int64_t i = 0; i < count; i++) {
            memset(values + i * size, i & 1 ? 0xFF : 0, size);
            memcpy(values + (i + 1) * size - (size > 1 ? 2 : 1), &i, size > 1 ? 2 : 1);
        }
        for (sw_dtype to = 0; to < SW_DTYPE_COUNT; to++) {
            if (!sw_dtype_casts(from) || !sw_dtype_casts(to) || sw_cast_can_fail(from, to) ||
                (sw_dtypes[from].kind == 'c' && sw_dtypes[to].kind != 'c'))
                continue;
            sw_cast cast;
            sw_cast_prepare(&cast, sw_active_kernels(), from, 0, to);
            CHECK(sw_cast_run(&cast, results, values, count * size / cast.from_size));
        }
    }
}

// A screen passes only what fits, of any top 16 bits of a float, or an integer near a power of two.
static void check_screens(sw_dtype from, sw_dtype to) {
    sw_screen screen;
    if (!sw_screen_prepare(&screen, sw_active_kernels(), from, to)) return;
    sw_cast cast;
    sw_cast_prepare(&cast, sw_active_kernels(), from, 0, to);
    const int bits = 8 * (int)sw_itemsize(from), floats = sw_dtypes[from].kind == 'f';
    int passed = 0;
    for (uint64_t i = 0; i < (floats ? 1u << 16 : 64 * 6); i++) {
        const uint64_t near = (1ull << i / 6 % 64) + i % 3 - 1;
        const uint64_t value = floats ? ((i + 1) << (bits - 16)) - 1 : i % 6 < 3 ? near : -near;
        char result[8];
        if (!sw_screen_passes(&screen, (const char *)&value, 1)) continue;
        CHECK(sw_cast_run(&cast, result, (const char *)&value, 1));
        passed++;
    }
    CHECK(passed > 16);
}

static void check_unpacking(void) {
    uint64_t state = 1;
    for (int first = 0; first < 18; first++) {
        for (int count = 1; count < 40; count++) {
            const int length = (first + count + 7) / 8;
            uint8_t *bits = malloc(length), *bytes = malloc(count);
            for (int i = 0; i < length; i++)
                bits[i] = (uint8_t)next_random(&state);
            sw_unpack_bits(bytes, bits, first, count);
            for (int i = 0; i < count; i++)
                CHECK(bytes[i] == (bits[(first + i) / 8] >> (first + i) % 8 & 1));
            free(bits), free(bytes);
        }
    }
}

int main(void) {
    check_unpacking();
    check_safe_casts();
    for (sw_dtype from = 0; from <= SW_BFLOAT16; from++) {
        for (sw_dtype to = 0; to <= SW_BFLOAT16; to++)
            check_screens(from, to);
    }
    check_rounding(sw_active_kernels(), SW_FLOAT16);
    check_rounding(sw_active_kernels(), SW_BFLOAT16);

    int seen[OUTCOMES] = {0};
    uint64_t state = 0;
    for (int i = 0; i < SCENARIOS; i++) {
        uint64_t words[32];
        for (int word = 0; word < 32; word++)
            words[word] = next_random(&state);
        seen[play_scenario((uint8_t *)words, sizeof words)]++;
    }
    for (int i = 0; sw_kernel_name(i); i++) {
        CHECK(sw_use_kernel(sw_kernel_name(i)));
        play_permutations(i, i ? PERMUTATIONS / 8 : PERMUTATIONS);
        printf("kernel: %s\n", sw_kernel_name(i));
    }
    printf("%d copied, %d overflowed, %d rejected\n", seen[COPIED], seen[OVERFLOWED],
           seen[REJECTED]);
    CHECK(seen[COPIED] > SCENARIOS / 2 && seen[OVERFLOWED] > 100 && seen[REJECTED] > 100);
}
