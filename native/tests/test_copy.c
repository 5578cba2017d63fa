// Seeded scenarios. The portable casts, which are the reference here, are compared with NumPy's in
// tests/core/test_copy_engine.py.
#include <math.h>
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
static void check_safe_casts(unsigned pending) {
    enum { PATTERNS = 1 << 16 };
    static char values[PATTERNS * 16], results[PATTERNS * 16];
    for (sw_dtype from = 0; from < SW_DTYPE_COUNT; from++) {
        const int64_t size = sw_itemsize(sw_dtype_part(from)), count = size == 1 ? 256 : PATTERNS;
        for (int64_t i = 0; i < count; i++) {
            memset(values + i * size, i & 1 ? 0xFF : 0, size);
            memcpy(values + (i + 1) * size - (size > 1 ? 2 : 1), &i, size > 1 ? 2 : 1);
        }
        for (sw_dtype to = 0; to < SW_DTYPE_COUNT; to++) {
            if (!sw_dtype_casts(from) || !sw_dtype_casts(to) ||
                sw_cast_can_fail(from, pending, to) ||
                (!pending && sw_dtypes[from].kind == 'c' && sw_dtypes[to].kind != 'c'))
                continue;
            sw_cast cast;
            sw_cast_prepare(&cast, sw_active_kernels(), from, pending, to);
            CHECK(sw_cast_run(&cast, results, values, count * size / cast.from_size));
        }
    }
}

// A screen passes only what fits, of any top 16 bits of a float, or an integer near a power of two.
static void check_screens(sw_dtype from, sw_dtype to) {
    sw_screen screen;
    if (!sw_screen_prepare(&screen, sw_active_kernels(), from, 0, to) || from == SW_BOOL) return;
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

static sw_view vector(void *data, sw_dtype dtype, int64_t extents[2]) {
    sw_view view = {data, {SW_DL_CPU, 0}, dtype, 1, .shape = extents, .strides = extents + 1};
    CHECK(sw_view_validate(&view, true, &(sw_error){0}));
    return view;
}

// Whether a number, stored as `from`, goes into `to` unchanged. A check and a write must agree.
static bool is_exact(double real, double imaginary, sw_dtype from, sw_dtype to) {
    char stored[16], result[16];
    double parts[2] = {real, imaginary};
    sw_cast store;
    sw_cast_prepare(&store, sw_active_kernels(), SW_COMPLEX128, SW_EXACT,
                    from == SW_BOOL ? SW_UINT8 : from);
    CHECK(sw_cast_run(&store, stored, (char *)parts, 1));
    const sw_view source = vector(stored, from, (int64_t[]){1, 0}),
                  destination = vector(result, to, (int64_t[]){1, 0});
    const sw_copy_item item = {&source, &destination, .pending = SW_EXACT};
    sw_job check = {&item, 1, .mode = SW_COPY_CHECK}, write = {&item, 1, .mode = SW_COPY_WRITE};
    const sw_job_status status = sw_job_run(&check);
    CHECK(sw_job_run(&write) == status);
    if (status == SW_JOB_DONE) return true;
    CHECK(status == SW_JOB_OVERFLOW && write.failed == 0);
    CHECK(from == SW_BOOL ? write.offender.natural == real
                          : real != real || write.offender.parts[0] == real);
    return false;
}

static void check_exact_casts(void) {
    const sw_dtype floats[] = {SW_FLOAT64,       SW_FLOAT32,   SW_BFLOAT16,
                               SW_FLOAT8_E4M3FN, SW_COMPLEX32, SW_COMPLEX128};
    for (const sw_dtype *from = floats; from < floats + 6; from++) {
        CHECK(is_exact(-3, -0.0, *from, SW_INT8) && is_exact(-0.0, 0, *from, SW_UINT64));
        CHECK(!is_exact(2.5, 0, *from, SW_INT32) && !is_exact(-0.5, 0, *from, SW_UINT8));
        CHECK(is_exact(1, 0, *from, SW_BOOL) && is_exact(-0.0, 0, *from, SW_BOOL));
        CHECK(!is_exact(2, 0, *from, SW_BOOL) && !is_exact(-1, 0, *from, SW_BOOL));
        CHECK(!is_exact(NAN, 0, *from, SW_BOOL) && !is_exact(NAN, 0, *from, SW_INT64));
        CHECK(is_exact(NAN, 0, *from, SW_FLOAT16) && is_exact(0.1, 0, *from, SW_FLOAT8_E5M2));
    }
    CHECK(!is_exact(0x1p23 - 0.5, 0, SW_FLOAT32, SW_INT32) &&
          is_exact(0x1p23 + 1, 0, SW_FLOAT32, SW_INT32));
    CHECK(!is_exact(0x1p52 - 0.5, 0, SW_FLOAT64, SW_INT64) &&
          is_exact(0x1p52 + 1, 0, SW_FLOAT64, SW_INT64));
    CHECK(!is_exact(1, 0x1p-1074, SW_COMPLEX128, SW_FLOAT32) &&
          !is_exact(1, NAN, SW_COMPLEX64, SW_FLOAT32));
    CHECK(is_exact(1, 0, SW_BOOL, SW_BOOL) && !is_exact(2, 0, SW_BOOL, SW_BOOL));
    CHECK(is_exact(2, 0, SW_BOOL, SW_INT8) && is_exact(2, 0, SW_INT32, SW_BOOL));
}

static void check_swapped_results(void) {
    char result[8];
    sw_cast cast;
    sw_cast_prepare(&cast, sw_active_kernels(), SW_INT64, SW_NEGATE | SW_SWAP_RESULT, SW_COMPLEX64);
    CHECK(sw_cast_run(&cast, result, (char *)&(int64_t){3}, 1));
    CHECK(!memcmp(result, "\xC0\x40\0\0\0\0\0\0", 8));
}

static bool is_second_poll(void *polls) {
    return ++*(int *)polls == 2;
}

// Terabytes of work, in very little memory.
static void check_interruption(void) {
    enum { LENGTH = 1 << 20, ITEMS = 1 << 18 };
    static double values[LENGTH];
    static sw_copy_item items[ITEMS];
    const sw_view source = vector(values, SW_FLOAT64, (int64_t[]){LENGTH, 8}),
                  destination = vector(values, SW_INT8, (int64_t[]){LENGTH, 1});
    for (int i = 0; i < ITEMS; i++)
        items[i] = (sw_copy_item){.source = &source, .destination = &destination};
    for (int threads = 1; threads < 3; threads++) {
        int polls = 0;
        sw_job job = {items, ITEMS, SW_COPY_CHECK, .interrupted = is_second_poll,
                      .context = &polls};
        CHECK(sw_host_run_on(&job, threads) == SW_JOB_INTERRUPTED && polls == 2);
    }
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
    check_safe_casts(0);
    check_safe_casts(SW_EXACT);
    check_exact_casts();
    check_swapped_results();
    check_interruption();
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
