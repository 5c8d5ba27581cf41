// Turns a flat index into offsets in strided tensors (see indexer.py).
#pragma once
#include "epilogue.cuh"

template <int Rank, int Tensors = 1> struct Indexer {
    i64 sizes[Rank];
    i64 strides[Tensors][Rank];

    __device__ __forceinline__ Vector<i64, Tensors> offsets(i64 index) const {
        Vector<i64, Tensors> result = {};
#pragma unroll
        for (int axis = Rank - 1; axis >= 0; --axis) {
            const i64 outer = axis == 0 ? 0 : quotient(index, sizes[axis]);
#pragma unroll
            for (int tensor = 0; tensor < Tensors; ++tensor) {
                result[tensor] += (index - outer * sizes[axis]) * strides[tensor][axis];
            }
            index = outer;
        }
        return result;
    }
};

template <int Threads> __device__ __forceinline__ i64 thread_in_grid() {
    return i64(blockIdx.x) * Threads + threadIdx.x;
}

// How much of a padded axis is in use. An axis with no count is full.
__device__ __forceinline__ i64 in_use(const i64* count, i64 size) { return count ? min(max(*count, 0ll), size) : size; }
