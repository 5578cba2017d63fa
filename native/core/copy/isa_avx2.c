// x86-64 with AVX2 and F16C. Only this file is compiled for them.
#include <immintrin.h>
#include <stdbool.h>
#include <stdint.h>

#define LANES 2
typedef __m256i vector;
typedef __m128i window;

static inline window load_window(const char *from) {
    return _mm_loadu_si128((const __m128i_u *)from);
}

static inline void store_window(char *to, window bytes) {
    _mm_storeu_si128((__m128i_u *)to, bytes);
}

#define pick _mm_shuffle_epi8
#define merge _mm_or_si128

static inline vector load(const char *from) {
    return _mm256_loadu_si256((const __m256i_u *)from);
}

static inline vector load_lanes(const char *low, const char *high) {
    return _mm256_set_m128i(load_window(high), load_window(low));
}

static inline void store(char *to, vector items) {
    _mm256_storeu_si256((__m256i_u *)to, items);
}

#define STREAMS

static inline void stream_line(char *to, const char *from) {
    const vector low = load(from), high = load(from + 32);
    _mm256_stream_si256((vector *)to, low);
    _mm256_stream_si256((vector *)(to + 32), high);
}

static void end_streaming(void) {
    _mm_sfence();
}

#define ZIP(half, a, b, size)                                                                      \
    (size == 1   ? _mm256_unpack##half##_epi8(a, b)                                                \
     : size == 2 ? _mm256_unpack##half##_epi16(a, b)                                               \
     : size == 4 ? _mm256_unpack##half##_epi32(a, b)                                               \
                 : _mm256_unpack##half##_epi64(a, b))
#define zip_low(a, b, size) ZIP(lo, a, b, size)
#define zip_high(a, b, size) ZIP(hi, a, b, size)

#define HALF_BLOCK 8
typedef __m256i half_flags;

static inline void widen_halves(char *to, const char *from) {
    store(to, _mm256_castps_si256(_mm256_cvtph_ps(load_window(from))));
}

// Flags the finite values from 65520 up, which round to infinity.
static inline half_flags narrow_halves(char *to, const char *from) {
    const vector bits = load(from), magnitude = bits & _mm256_set1_epi32(0x7FFFFFFF);
    store_window(to, _mm256_cvtps_ph(_mm256_castsi256_ps(bits), _MM_FROUND_TO_NEAREST_INT));
    return _mm256_cmpgt_epi32(magnitude, _mm256_set1_epi32(0x477FEFFF)) &
           _mm256_cmpgt_epi32(_mm256_set1_epi32(0x7F800000), magnitude);
}

static inline bool any_flag(half_flags flags) {
    return !_mm256_testz_si256(flags, flags);
}

#define KERNEL_SET sw_kernels_avx2
#define KERNEL_NAME "avx2"
#include "kernels.inc"
