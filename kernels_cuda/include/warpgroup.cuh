// Hopper's products of four warps, which read both operands straight from shared memory.
#pragma once
#include "common.cuh"

// The swizzle is of addresses, so it matches `chunk ^ row % 8` only in rows that start on a multiple of this.
constexpr u32 swizzle_period = 1024;

// The block's dynamic shared memory, less up to `swizzle_period` bytes.
__device__ __forceinline__ unsigned char* swizzled_shared() {
    return dynamic_shared() + (0 - shared_address(dynamic_shared())) % swizzle_period;
}

// Rows of 128 bytes, swizzled. The fields count chunks of 16 bytes: the start, a step along the depth (which this
// layout ignores), and the step from 8 rows to the next 8.
__device__ __forceinline__ u64 describe_rows(const unsigned char* rows) {
    constexpr u64 swizzle_128 = u64(1) << 62;
    return (shared_address(rows) & 0x3ffff) / 16 | 1 << 16 | u64(swizzle_period / 16) << 32 | swizzle_128;
}

// Starts sums += (64 rows of a) (8 Strips rows of b), over the rows' 128 bytes. `warpgroup_wait` ends it.
template <class T, class Total, int Strips>
__device__ __forceinline__ void start_multiplying(Total (&sums)[Strips][4], const unsigned char* a_rows,
                                                  const unsigned char* b_rows) {
    const u64 a = describe_rows(a_rows), b = describe_rows(b_rows);
    warpgroup_begin(sums);
#pragma unroll
    for (int chunk = 0; chunk < 8; chunk += 2) warpgroup_mma<T>(sums, a + chunk, b + chunk);
    warpgroup_commit();
}
