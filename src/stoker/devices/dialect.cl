// One C dialect for OpenCL and CUDA. This file stands before every kernel source.
//
//   KERNEL void f(GLOBAL const float *RESTRICT in, ...)    an entry point
//   FUNCTION float g(LOCAL float *tile, float *own)        a helper
//   SHARED float tile[128];  local_barrier();              a group's memory, at a kernel's top level
//   global_id(axis), local_id, group_id, group_size, group_count
//   int8_t ... uint64_t;  double, if HAS_DOUBLE is defined
//   atomic_add_i32; atomic_add_i64 and atomic_add_u64, if HAS_ATOMIC64 is defined
//   load_float16, store_float16, load_bfloat16, store_bfloat16, on arrays of uint16_t
//   as_float, as_uint, clamp, INFINITY, NAN, and the overloaded exp, sqrt, floor, fmin, isnan ...
//
// Vector types and `long` differ between the two: leave them out. Write float literals as 1.0f.
// A device may fuse a multiplication with an addition, and flush denormal floats to zero.

#ifdef __OPENCL_VERSION__

#define KERNEL __kernel
#define FUNCTION static inline
#define GLOBAL __global
#define LOCAL __local
#define SHARED __local
#define RESTRICT restrict

// Macros, because some drivers declare these names themselves.
#define int8_t char
#define uint8_t uchar
#define int16_t short
#define uint16_t ushort
#define int32_t int
#define uint32_t uint
#define int64_t long
#define uint64_t ulong

#define global_id(axis) ((int64_t)get_global_id(axis))
#define local_id(axis) ((int32_t)get_local_id(axis))
#define group_id(axis) ((int32_t)get_group_id(axis))
#define group_size(axis) ((int32_t)get_local_size(axis))
#define group_count(axis) ((int32_t)get_num_groups(axis))
#define local_barrier() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define HAS_DOUBLE 1
#endif

FUNCTION int32_t atomic_add_i32(GLOBAL int32_t *sum, int32_t value) {
    return atomic_add(sum, value);
}

#ifdef cl_khr_int64_base_atomics
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#define HAS_ATOMIC64 1
FUNCTION uint64_t atomic_add_u64(GLOBAL uint64_t *sum, uint64_t value) {
    return atom_add(sum, value);
}
#endif

FUNCTION float load_float16(GLOBAL const uint16_t *array, int64_t index) {
    return vload_half(index, (GLOBAL const half *)array);
}

FUNCTION void store_float16(GLOBAL uint16_t *array, int64_t index, float value) {
    vstore_half_rte(value, index, (GLOBAL half *)array);
}

#else  // CUDA, through NVRTC, with no header files.

#define KERNEL extern "C" __global__
#define FUNCTION static __device__ inline
#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define RESTRICT __restrict__

typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned int uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;

#define ALONG(axis, triple) ((int32_t)((axis) == 0 ? triple.x : (axis) == 1 ? triple.y : triple.z))
#define local_id(axis) ALONG(axis, threadIdx)
#define group_id(axis) ALONG(axis, blockIdx)
#define group_size(axis) ALONG(axis, blockDim)
#define group_count(axis) ALONG(axis, gridDim)
#define global_id(axis) ((int64_t)group_id(axis) * group_size(axis) + local_id(axis))
#define local_barrier() __syncthreads()

#define HAS_DOUBLE 1
#define HAS_ATOMIC64 1
#define as_float(bits) __uint_as_float(bits)
#define as_uint(value) __float_as_uint(value)
#define INFINITY as_float(0x7f800000u)
#define NAN as_float(0x7fc00000u)

template <typename T> FUNCTION T clamp(T value, T low, T high) {
    return min(max(value, low), high);
}

FUNCTION int32_t atomic_add_i32(int32_t *sum, int32_t value) {
    return atomicAdd(sum, value);
}

FUNCTION uint64_t atomic_add_u64(uint64_t *sum, uint64_t value) {
    return atomicAdd(sum, value);
}

FUNCTION float load_float16(const uint16_t *array, int64_t index) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(array[index]));
    return value;
}

FUNCTION void store_float16(uint16_t *array, int64_t index, float value) {
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    array[index] = bits;
}

#endif

#ifdef HAS_ATOMIC64
// In two's complement, signed and unsigned addition are the same.
FUNCTION int64_t atomic_add_i64(GLOBAL int64_t *sum, int64_t value) {
    return (int64_t)atomic_add_u64((GLOBAL uint64_t *)sum, (uint64_t)value);
}
#endif

FUNCTION float load_bfloat16(GLOBAL const uint16_t *array, int64_t index) {
    return as_float((uint32_t)array[index] << 16);
}

// Rounds to the nearest, ties to even.
FUNCTION void store_bfloat16(GLOBAL uint16_t *array, int64_t index, float value) {
    uint32_t bits = as_uint(value);
    uint32_t rounded = bits + 0x7fffu + ((bits >> 16) & 1u);
    array[index] = isnan(value) ? 0x7fc0u : rounded >> 16;
}
