// Kernels that change values: plain loops without branches, which the compiler vectorises.

// Defines a kernel. Its body sees the input `x`, sets the output `y`, and may make `bad` nonzero.
#define KERNEL(name, In, Out, ...)                                                                 \
    static bool name(char *restrict to, const char *restrict from, int64_t count,                  \
                     const void *unused) {                                                         \
        (void)unused;                                                                              \
        FLAG(In) any_bad = 0;                                                                      \
        for (int64_t i = 0; i < count; i++) {                                                      \
            In x;                                                                                  \
            Out y;                                                                                 \
            FLAG(In) bad = 0;                                                                      \
            memcpy(&x, from + i * sizeof x, sizeof x);                                             \
            __VA_ARGS__;                                                                           \
            memcpy(to + i * sizeof y, &y, sizeof y);                                               \
            any_bad |= bad;                                                                        \
        }                                                                                          \
        return !any_bad;                                                                           \
    }

// A flag as wide as the input stays in the same vector lanes.
#define FLAG(T) __typeof__(_Generic((T)0, float: 0u, double: 0ull, default: (T)0))

#define IS_FLOAT(T) ((T)0.5 != 0)
#define IS_SIGNED(T) ((T)(-1) < (T)1)
#define LIMIT(T) ((double)(1ull << (sizeof(T) * 8 - 1)) * (IS_SIGNED(T) ? 1 : 2))

// A float fits if it truncates into [lowest, LIMIT). Where lowest - 1 rounds to lowest, the
// second comparison lets lowest itself in.
#define FLOAT_FITS(In, Out, x)                                                                     \
    ((x < (In)LIMIT(Out)) &                                                                        \
     (IS_SIGNED(Out) ? (x > (In)(-LIMIT(Out) - 1)) | (x == (In) - LIMIT(Out)) : x > (In)(-1)))

#define TRUNCATE(In, Out)                                                                          \
    bad = !FLOAT_FITS(In, Out, x);                                                                 \
    y = (Out)(bad ? 0 : x)

// The integers that both types hold are a power of two in number. Moved to start at 0, one fits
// if it has no higher bit.
#define VALUE_BITS(T) ((int)sizeof(T) * 8 - IS_SIGNED(T))
#define COMMON_BITS(A, B) (VALUE_BITS(A) < VALUE_BITS(B) ? VALUE_BITS(A) : VALUE_BITS(B))
#define RESIZE(In, Out)                                                                            \
    const uint64_t largest = UINT64_MAX >> (64 - COMMON_BITS(In, Out));                            \
    const uint64_t negatives = IS_SIGNED(In) && IS_SIGNED(Out) ? largest + 1 : 0;                  \
    y = (Out)x;                                                                                    \
    bad = (In)((uint64_t)x + negatives) & (In) ~(largest + negatives)

#define TO_FLOAT(In, Out)                                                                          \
    y = (Out)x;                                                                                    \
    bad = IS_FLOAT(In) && sizeof(In) > sizeof(Out) &&                                              \
          (fabs((double)x) >= FLOAT32_OVERFLOW) & (fabs((double)x) < INFINITY)

#define TO_BOOL(In, Out) y = x != 0

#define FLOAT32_OVERFLOW 0x1.ffffffp127 // the least float64 that rounds to float32's infinity

#define EACH_TARGET(X, TO_INTEGER, ...)                                                            \
    X(BOOL, uint8_t, TO_BOOL, __VA_ARGS__)                                                         \
    X(INT8, int8_t, TO_INTEGER, __VA_ARGS__)                                                       \
    X(INT16, int16_t, TO_INTEGER, __VA_ARGS__)                                                     \
    X(INT32, int32_t, TO_INTEGER, __VA_ARGS__)                                                     \
    X(INT64, int64_t, TO_INTEGER, __VA_ARGS__)                                                     \
    X(UINT8, uint8_t, TO_INTEGER, __VA_ARGS__)                                                     \
    X(UINT16, uint16_t, TO_INTEGER, __VA_ARGS__)                                                   \
    X(UINT32, uint32_t, TO_INTEGER, __VA_ARGS__)                                                   \
    X(UINT64, uint64_t, TO_INTEGER, __VA_ARGS__)                                                   \
    X(FLOAT32, float, TO_FLOAT, __VA_ARGS__)                                                       \
    X(FLOAT64, double, TO_FLOAT, __VA_ARGS__)

#define EACH_PAIR(X)                                                                               \
    EACH_TARGET(X, RESIZE, BOOL, uint8_t)                                                          \
    EACH_TARGET(X, RESIZE, INT8, int8_t)                                                           \
    EACH_TARGET(X, RESIZE, INT16, int16_t)                                                         \
    EACH_TARGET(X, RESIZE, INT32, int32_t)                                                         \
    EACH_TARGET(X, RESIZE, INT64, int64_t)                                                         \
    EACH_TARGET(X, RESIZE, UINT8, uint8_t)                                                         \
    EACH_TARGET(X, RESIZE, UINT16, uint16_t)                                                       \
    EACH_TARGET(X, RESIZE, UINT32, uint32_t)                                                       \
    EACH_TARGET(X, RESIZE, UINT64, uint64_t)                                                       \
    EACH_TARGET(X, TRUNCATE, FLOAT32, float)                                                       \
    EACH_TARGET(X, TRUNCATE, FLOAT64, double)

// Any byte but 0 is a true boolean.
#define DEFINE_CAST(TO, Out, RULE, FROM, In)                                                       \
    KERNEL(cast_##FROM##_##TO, In, Out, x = SW_##FROM == SW_BOOL ? x != 0 : x; RULE(In, Out))
#define LIST_CAST(TO, Out, RULE, FROM, In) [SW_##FROM][SW_##TO] = cast_##FROM##_##TO,

EACH_PAIR(DEFINE_CAST)

KERNEL(require_boolean, uint8_t, uint8_t, y = x; bad = x & 0xFE)
KERNEL(require_bit_32, float, float, y = x; bad = (x != 0) & (x != 1))
KERNEL(require_bit_64, double, double, y = x; bad = (x != 0) & (x != 1))

// From `whole` up, every float is whole. So adding it rounds any fraction away.
#define HAS_FRACTION(size, whole) ((size < whole) & (size + whole - whole != size))
KERNEL(require_whole_32, float, float, y = x; bad = HAS_FRACTION(fabsf(x), 0x1p23f))
KERNEL(require_whole_64, double, double, y = x; bad = HAS_FRACTION(fabs(x), 0x1p52))

KERNEL(from_bfloat16, uint16_t, uint32_t, y = (uint32_t)x << 16)

KERNEL(to_bfloat16_carefully, uint32_t, uint16_t, {
    const int32_t magnitude = x & 0x7FFFFFFF;
    const uint32_t nearest_even = x + 0x7FFF + (x >> 16 & 1), quiet_nan = x | 0x400000;
    y = (magnitude > 0x7F800000 ? quiet_nan : nearest_even) >> 16;
    bad = -(uint32_t)(magnitude >> 15 == 0x7F7F8000 >> 15); // finite, and rounds to infinity
})

// The two commonest narrowings track only the largest magnitude, which costs one instruction. They
// run again with every check if that turns out to be near infinity, or beyond.
static bool to_bfloat16(char *restrict to, const char *restrict from, int64_t count,
                        const void *unused) {
    uint32_t largest = 0;
    for (int64_t i = 0; i < count; i++) {
        uint32_t x;
        memcpy(&x, from + 4 * i, 4);
        memcpy(to + 2 * i, &(uint16_t){(uint16_t)((x + 0x7FFF + (x >> 16 & 1)) >> 16)}, 2);
        largest = x << 1 > largest ? x << 1 : largest;
    }
    return largest >> 1 < 0x7F7F8000 || to_bfloat16_carefully(to, from, count, unused);
}

static bool to_float32(char *restrict to, const char *restrict from, int64_t count,
                       const void *unused) {
    uint32_t largest = 0;
    for (int64_t i = 0; i < count; i++) {
        double x;
        uint32_t y;
        memcpy(&x, from + 8 * i, 8);
        memcpy(&y, &(float){(float)x}, 4);
        memcpy(to + 4 * i, &y, 4);
        largest = y << 1 > largest ? y << 1 : largest;
    }
    return largest >> 1 < 0x7F800000 || cast_FLOAT64_FLOAT32(to, from, count, unused);
}

#define STICKY(x) ((x | ((x & 0x7FF) + 0x7FF)) & ~0x7FFull)
KERNEL(shorten_int64, uint64_t, uint64_t, y = (x + (1ull << 53)) >> 54 ? STICKY(x) : x)
KERNEL(shorten_uint64, uint64_t, uint64_t, y = x >> 53 ? STICKY(x) : x)

KERNEL(round_to_odd, double, uint32_t, {
    const float nearest = (float)x;
    memcpy(&y, &nearest, sizeof y);
    y = (y - (fabs((double)nearest) > fabs(x))) | (((double)nearest != x) & (x == x));
})

// A set with float16 instructions defines HALF_BLOCK and converts that many values at once.
static bool from_float16(char *restrict to, const char *restrict from, int64_t count,
                         const void *format) {
    int64_t i = 0;
#ifdef HALF_BLOCK
#pragma GCC unroll 2
    for (; i + HALF_BLOCK <= count; i += HALF_BLOCK)
        widen_halves(to + 4 * i, from + 2 * i);
#endif
    return sw_from_minifloat(to + 4 * i, from + 2 * i, count - i, format);
}

static bool to_float16(char *restrict to, const char *restrict from, int64_t count,
                       const void *format) {
    int64_t i = 0;
#ifdef HALF_BLOCK
    half_flags overflowed = {0};
    for (; i + HALF_BLOCK <= count; i += HALF_BLOCK)
        overflowed |= narrow_halves(to + 2 * i, from + 4 * i);
    if (any_flag(overflowed)) return false;
#endif
    return sw_to_minifloat(to + 2 * i, from + 4 * i, count - i, format);
}

#define DEFINE_BY_SIZE(bits, T)                                                                    \
    KERNEL(swap_##bits, T, T, y = __builtin_bswap##bits(x))                                        \
    KERNEL(negate_integer_##bits, T, T, y = -x)                                                    \
    KERNEL(negate_float_##bits, T, T, y = x ^ (T)1 << (bits - 1))                                  \
    KERNEL(conjugate_##bits, T, T, y = x ^ (T)i << (bits - 1))                                     \
    typedef struct {                                                                               \
        T real, imaginary;                                                                         \
    } pair_##bits;                                                                                 \
    KERNEL(add_imaginary_##bits, T, pair_##bits, y.real = x; y.imaginary = 0)                      \
    static bool drop_imaginary_##bits(char *restrict to, const char *restrict from, int64_t count, \
                                      const void *unused) {                                        \
        (void)unused;                                                                              \
        T seen = 0;                                                                                \
        for (int64_t i = 0; i < count; i++) {                                                      \
            pair_##bits x;                                                                         \
            memcpy(&x, from + i * sizeof x, sizeof x);                                             \
            memcpy(to + i * sizeof(T), &x.real, sizeof(T));                                        \
            seen |= x.imaginary;                                                                   \
        }                                                                                          \
        return !(T)(seen << 1);                                                                    \
    }

KERNEL(negate_integer_8, uint8_t, uint8_t, y = -x)
DEFINE_BY_SIZE(16, uint16_t)
DEFINE_BY_SIZE(32, uint32_t)
DEFINE_BY_SIZE(64, uint64_t)

#define DEFINE_SCAN(bits, T)                                                                       \
    static uint64_t scan_##bits(const char *from, int64_t count, uint64_t keep, uint64_t bias) {   \
        T seen = 0;                                                                                \
        _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; i++) {                              \
            T x;                                                                                   \
            memcpy(&x, from + i * sizeof x, sizeof x);                                             \
            seen |= (T)((x & (T)keep) + (T)bias);                                                  \
        }                                                                                          \
        return seen;                                                                               \
    }

DEFINE_SCAN(8, uint8_t)
DEFINE_SCAN(16, uint16_t)
DEFINE_SCAN(32, uint32_t)
DEFINE_SCAN(64, uint64_t)
