#include "common.cuh"

// A user's statements, once for each element of the first output.
template <class Config>
__global__ void __launch_bounds__(Config::threads) custom(const typename Config::Body body, i64 size) {
    await_turn();
    const i64 i = (i64)blockIdx.x * Config::threads + threadIdx.x;
    if (i < size) body(i, size);
}
