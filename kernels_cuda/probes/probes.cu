// Kernels that the profiler runs for their duration alone. Values come in as arguments and go out through `sink`, so
// that the compiler can drop none of the work.
#include "common.cuh"

// One thread, whose every iteration waits for the last: at least 4 cycles each.
template <class Config> __global__ void idle(float* sink, i64 iterations) {
    await_turn();
    float value = iterations;
    for (int iteration = 0; iteration < (int)iterations; ++iteration) value = fmaf(value, value, 0.25f);
    *sink = value;
}

// In each iteration a thread does `chains` independent multiply-adds, `repeats` times.
template <class Config> __global__ void multiply_adds(float* sink, i64 iterations, i64 bits) {
    await_turn();
    const float factor = __int_as_float((int)bits);
    float sums[Config::chains];
#pragma unroll
    for (int i = 0; i < Config::chains; ++i) sums[i] = threadIdx.x + i;
    for (int iteration = 0; iteration < (int)iterations; ++iteration) {
#pragma unroll
        for (int i = 0; i < Config::chains * Config::repeats; ++i) {
            sums[i % Config::chains] = fmaf(sums[i % Config::chains], factor, 1.0f);
        }
    }
    float total = 0;
#pragma unroll
    for (int i = 0; i < Config::chains; ++i) total += sums[i];
    sink[blockIdx.x * blockDim.x + threadIdx.x] = total;
}

// In each iteration a warp does `chains` independent mmas on tensor cores.
template <class Config> __global__ void tensor_products(float* sink, i64 iterations, i64 bits) {
    await_turn();
    const u32 word = (u32)bits ^ threadIdx.x * 0x00010001u;
    const u32 a[4] = {word, word + 1, word + 2, word + 3}, b[2] = {word + 4, word + 5};
    typename Config::Accumulator sums[Config::chains][4];
#pragma unroll
    for (int i = 0; i < Config::chains * 4; ++i) sums[i / 4][i % 4] = i;
    for (int iteration = 0; iteration < (int)iterations; ++iteration) {
#pragma unroll
        for (int i = 0; i < Config::chains; ++i) mma<typename Config::T>(sums[i], a, b);
    }
    float total = 0;
#pragma unroll
    for (int i = 0; i < Config::chains * 4; ++i) total += sums[i / 4][i % 4];
    sink[blockIdx.x * blockDim.x + threadIdx.x] = total;
}
