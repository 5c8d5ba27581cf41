#include "common.cuh"

// Packs weights that arrive with the call. Positions count from 1, and 0 stands for padding.
template <class Config> __global__ void __launch_bounds__(Config::threads)
    arrange(const typename Config::From* from, const int* positions, typename Config::To* to, i64 count) {
    await_turn();
    using To = typename Config::To;
    const i64 index = (i64)blockIdx.x * Config::threads + threadIdx.x;
    if (index < count) to[index] = positions[index] == 0 ? To{} : convert<To>(from[positions[index] - 1]);
}
