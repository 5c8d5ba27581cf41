// Hopper's wgmma: four warps multiply together, and read both operands straight from shared memory.
#pragma once
#include "common.cuh"

// The swizzle is of addresses, so it matches `chunk ^ row % 8` only in rows that start on a multiple of this.
constexpr u32 swizzle_period = 1024;

// The block's dynamic shared memory, less up to `swizzle_period` bytes.
__device__ __forceinline__ unsigned char* swizzled_shared() {
    return dynamic_shared() + (0 - shared_address(dynamic_shared())) % swizzle_period;
}

// For K-major rows of 128 bytes, swizzled. The fields count chunks of 16 bytes: the start address, the leading
// dimension offset (which this layout ignores), and the stride from 8 rows to the next 8.
__device__ __forceinline__ u64 matrix_descriptor(const unsigned char* rows) {
    constexpr u64 swizzle_128 = u64(1) << 62;
    return (shared_address(rows) & 0x3ffff) / 16 | 1 << 16 | u64(swizzle_period / 16) << 32 | swizzle_128;
}

// Starts acc += (64 rows of a) (8 MmasN rows of b), over 128 bytes of K. `warpgroup_wait` ends it.
template <class T, class Accumulator, int MmasN>
__device__ __forceinline__ void start_wgmma(Accumulator (&acc)[MmasN][4], const unsigned char* a_rows,
                                            const unsigned char* b_rows) {
    const u64 a = matrix_descriptor(a_rows), b = matrix_descriptor(b_rows);
    warpgroup_begin(acc);
#pragma unroll
    for (int chunk = 0; chunk < 8; chunk += 2) warpgroup_mma<T>(acc, a + chunk, b + chunk);
    warpgroup_commit();
}
