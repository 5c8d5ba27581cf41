// What the two forms of a layer norm that is folded into a GEMM share (see gemm/normed.py).
#pragma once
#include "common.cuh"

// One over a row's deviation. The variance counts as at least that of rounding the row to T. Otherwise a constant row's
// factor would be vast, and would magnify what rounding leaves of its sums.
template <class Config> __device__ __forceinline__ float folded_factor(float mean, float variance) {
    constexpr float unit = is_same<typename Config::T, half> ? 0x1p-12f : 0x1p-9f;
    return rsqrtf(max_or_nan(variance, mean * unit * mean * unit) + Config::epsilon);
}
