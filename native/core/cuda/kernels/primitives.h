// All that the kernels need of CUDA. The tests define the same for the host, and run them there.
#pragma once

#include "table.h"

#define INLINE static __device__ __forceinline__
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

// The parameter is read in place, where a plain one would be copied to each thread's stack.
#define ENTRY(name)                                                                                \
    extern "C" __global__ void __launch_bounds__(SW_BLOCK_THREADS, 4)                              \
        sw_##name(const __grid_constant__ sw_launch launch) {                                      \
        copy_##name(&launch);                                                                      \
    }

#define THREAD threadIdx.x
#define BLOCK blockIdx.x
#define SHARED_TILE(name) __shared__ uint32_t name[SW_TILE_WORDS]
#define BARRIER() __syncthreads()

#define GLOBAL(type, address) (*(type *)__cvta_global_to_generic(address))
#define PEEK(address) GLOBAL(volatile uint64_t, address)
#define KEEP_LEAST(address, value) atomicMin(&GLOBAL(unsigned long long, address), value)

#define leading_zeros __clz
#define leading_zeros_64 __clzll
#define multiply_high __umulhi
#define permute_bytes __byte_perm
#define single_of __uint_as_float
#define bits_of_single __float_as_uint
#define double_of __longlong_as_double
#define bits_of_double __double_as_longlong

// In assembly, or the compiler would merge it with a load of the parameter, and fail on that.
INLINE uint64_t load_constant(uint64_t address) {
    uint64_t word;
    asm volatile("ld.global.nc.u64 %0, [%1];" : "=l"(word) : "l"(address));
    return word;
}

// These two are never given a NaN.
INLINE uint32_t widen_half(uint16_t half) {
    float single;
    asm("cvt.f32.f16 %0, %1;" : "=f"(single) : "h"(half));
    return bits_of_single(single);
}

INLINE uint16_t round_to_half(uint32_t single) {
    uint16_t half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(single_of(single)));
    return half;
}
