// Prefix sums within a block.
#pragma once
#include "common.cuh"

// The sum of `value` over the threads before this one. `total` gets the sum over the whole block.
template <int Threads, class Number>
__device__ __forceinline__ Number block_exclusive_sum(Number value, Number& total) {
    __shared__ Number warp_totals[Threads / 32];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
        const Number earlier = __shfl_up_sync(0xffffffffu, value, distance);
        if (lane >= distance) value += earlier;
    }
    if (lane == 31) warp_totals[warp] = value;
    const Number in_warp = __shfl_up_sync(0xffffffffu, value, 1);
    __syncthreads();
    Number before = lane == 0 ? 0 : in_warp;
    total = 0;
#pragma unroll
    for (int other = 0; other < Threads / 32; ++other) {
        if (other < warp) before += warp_totals[other];
        total += warp_totals[other];
    }
    __syncthreads();  // The next call writes the same array.
    return before;
}
