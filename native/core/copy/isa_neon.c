// 64-bit Arm, where NEON is always present.
#include <arm_neon.h>
#include <stdbool.h>

#define LANES 1
typedef uint8x16_t vector;
typedef uint8x16_t window;

static inline window load_window(const char *from) {
    return vld1q_u8((const uint8_t *)from);
}

static inline void store_window(char *to, window bytes) {
    vst1q_u8((uint8_t *)to, bytes);
}

#define pick vqtbl1q_u8
#define merge vorrq_u8
#define load_lanes(low, high) load_window(low)
#define load load_window
#define store store_window

#define ZIP_AS(half, bits, a, b)                                                                   \
    vreinterpretq_u8_u##bits(                                                                      \
        vzip##half##q_u##bits(vreinterpretq_u##bits##_u8(a), vreinterpretq_u##bits##_u8(b)))
#define ZIP(half, a, b, size)                                                                      \
    (size == 1   ? vzip##half##q_u8(a, b)                                                          \
     : size == 2 ? ZIP_AS(half, 16, a, b)                                                          \
     : size == 4 ? ZIP_AS(half, 32, a, b)                                                          \
                 : ZIP_AS(half, 64, a, b))
#define zip_low(a, b, size) ZIP(1, a, b, size)
#define zip_high(a, b, size) ZIP(2, a, b, size)

#define HALF_BLOCK 4
typedef uint32x4_t half_flags;

static inline void widen_halves(char *to, const char *from) {
    const float16x4_t halves = vreinterpret_f16_u8(vld1_u8((const uint8_t *)from));
    store(to, vreinterpretq_u8_f32(vcvt_f32_f16(halves)));
}

// Flags the finite values from 65520 up, which round to infinity.
static inline half_flags narrow_halves(char *to, const char *from) {
    const float32x4_t values = vreinterpretq_f32_u8(load_window(from));
    vst1_u8((uint8_t *)to, vreinterpret_u8_f16(vcvt_f16_f32(values)));
    return vcageq_f32(values, vdupq_n_f32(65520.0f)) &
           vcaltq_f32(values, vdupq_n_f32(__builtin_inff()));
}

static inline bool any_flag(half_flags flags) {
    return vmaxvq_u32(flags) != 0;
}

#define KERNEL_SET sw_kernels_neon
#define KERNEL_NAME "neon"
#include "kernels.inc"
