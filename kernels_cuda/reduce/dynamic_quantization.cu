// DynamicQuantizeLinear. The range of a large tensor is found by many blocks, and the last of them works out the scale.
// Of a small one, each block finds it for itself, and so can go on to quantise its own part with no further launch.
#include "epilogue.cuh"

struct MaximumOrNan {
    __device__ __forceinline__ float operator()(float a, float b) const { return max_or_nan(a, b); }
};

// The most below zero, and the most above it.
template <int Threads> __device__ __forceinline__ void reduce_over_block(float (&reach)[2]) {
    __shared__ float by_warp[2][Threads / 32];
    __syncthreads();
    for (int side = 0; side < 2; ++side) {
        reach[side] = warp_reduce(reach[side], MaximumOrNan{});
        if (threadIdx.x % 32 == 0) by_warp[side][threadIdx.x / 32] = reach[side];
    }
    __syncthreads();
    for (int side = 0; side < 2; ++side)
        reach[side] = warp_reduce(by_warp[side][threadIdx.x % (Threads / 32)], MaximumOrNan{});
}

// Where `out` is null, the grid's rows share the search, and only the scale and the zero point are made.
template <class Config> __global__ void __launch_bounds__(Config::threads)
    quantize_dynamically(const typename Config::T* x, i64 count, unsigned char* out, float* scale_out,
                         unsigned char* zero_out, float* partials, u32* arrivals) {
    await_turn();
    constexpr int threads = Config::threads, run = Config::run;
    float reach[2] = {};
#pragma unroll 4
    for (i64 at = (i64(blockIdx.y) * threads + threadIdx.x) * run; at < count; at += i64(gridDim.y) * threads * run) {
        const auto values = convert_vector<float>(load_strided<run, true>(x + at, 1, count - at));
#pragma unroll
        for (int e = 0; e < run; ++e) reach[0] = max_or_nan(reach[0], -values[e]), reach[1] = max_or_nan(reach[1], values[e]);
    }
    reduce_over_block<threads>(reach);
    if (gridDim.y > 1) {
        if (threadIdx.x == 0) partials[blockIdx.y * 2] = reach[0], partials[blockIdx.y * 2 + 1] = reach[1];
        if (!arrives_last(arrivals)) return;
        for (u32 block = threadIdx.x; block < gridDim.y; block += threads)
            for (int side = 0; side < 2; ++side)
                reach[side] = max_or_nan(reach[side], load_coherent(partials + block * 2 + side));
        reduce_over_block<threads>(reach);
    }
    const float scale = reach[1] > -reach[0] ? (reach[1] + reach[0]) / 255 : 1;
    const unsigned char zero = scalar::quantize<unsigned char>(reach[0] / scale, 0);
    if (blockIdx.x == 0 && threadIdx.x == 0) *scale_out = scale, *zero_out = zero;
    const i64 at = (i64(blockIdx.x) * threads + threadIdx.x) * run;
    if (!out || at >= count) return;
    const auto values = convert_vector<float>(load_strided<run, true>(x + at, 1, count - at));
    Vector<unsigned char, run> levels;
#pragma unroll
    for (int e = 0; e < run; ++e) levels[e] = scalar::quantize<unsigned char>(values[e] / scale, zero);
    store_strided<run, true>(out + at, 1, count - at, levels);
}
