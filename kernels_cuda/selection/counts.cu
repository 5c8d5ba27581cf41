// Arithmetic on counts that only the device knows.
#include "indexer.cuh"

// The atoms of dims.py.
namespace sizes {

__device__ __forceinline__ i64 floor_div(i64 a, i64 b) {
    return scalar::truncated_quotient(a - scalar::floored_remainder(a, b), b);
}
__device__ __forceinline__ i64 broadcast(i64 a, i64 b) { return a != 1 ? a : b; }
__device__ __forceinline__ i64 scaled(i64 size, i64 numerator, i64 denominator) {
    return i64(float(size) * float(double(numerator) / denominator));
}

}  // namespace sizes

template <class Config> __global__ void __launch_bounds__(32)
    evaluate_sizes(const typename Config::Formulas formulas, typename Config::T* out) {
    await_turn();
    if (threadIdx.x == 0) formulas.store(out);
}

// Where each element of a concatenation lies among its padded parts. A row of blocks takes each part.
template <class Config> __global__ void __launch_bounds__(Config::threads)
    joined_positions(const i64* counts, const i64* bounds, i64* out) {
    await_turn();
    i64 to = 0, from = 0;
    for (int part = threadIdx.x % 32; part < blockIdx.y; part += 32) {
        to += in_use(counts + part, bounds[part]), from += bounds[part];
    }
    to = warp_reduce(to, Sum()), from = warp_reduce(from, Sum());
    const i64 index = thread_in_grid<Config::threads>();
    if (index < in_use(counts + blockIdx.y, bounds[blockIdx.y])) out[to + index] = from + index;
}
