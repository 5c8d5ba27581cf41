// The threads that work together on one row or one sum (see thread_group.py).
#pragma once
#include "common.cuh"

template <class T> __device__ __forceinline__ T shuffle_words(const T& value, int mask) {
    auto words = bit_cast<Vector<u32, sizeof(T) / 4>>(value);
#pragma unroll
    for (int i = 0; i < int(sizeof(T) / 4); ++i) words[i] = shuffle_xor(words[i], mask);
    return bit_cast<T>(words);
}

// A group's threads lie `spacing` apart, with other groups between them. A spacing of 1 suits a row that is
// contiguous. A wider one coalesces the loads of rows that lie side by side.
template <class Config> struct ThreadGroup {
    static constexpr int group_size = Config::group_size, spacing = Config::spacing;
    static constexpr int span = group_size * spacing;
    static_assert(spacing <= 32 && Config::threads % span == 0 && Config::threads % 32 == 0);

    static __device__ __forceinline__ int thread_rank() { return threadIdx.x / spacing % group_size; }
    static __device__ __forceinline__ int in_block() { return threadIdx.x / span * spacing + threadIdx.x % spacing; }
    // Groups that fit in a warp may come in smaller blocks.
    static __device__ __forceinline__ i64 in_grid() { return i64(blockIdx.x) * (blockDim.x / group_size) + in_block(); }

    // Gives every thread its group's result. The whole block must call it.
    template <class T, class Combine> static __device__ __forceinline__ T reduce(T value, Combine combine) {
        value = within_warp<(span < 32 ? span : 32)>(value, combine);
        if constexpr (span > 32) {
            constexpr int warps = span / 32, readers = warps < 32 / spacing ? warps : 32 / spacing;
            // A value lies in pieces of one access each, far apart, so that neighbouring lanes use neighbouring banks.
            using Piece = Vector<u32, access_bytes(sizeof(T)) / 4>;
            constexpr int pieces = sizeof(T) / sizeof(Piece);
            struct Pieces {
                Piece values[pieces];
            };
            __shared__ Piece partials[pieces][Config::threads / 32][spacing];
            const int lane = threadIdx.x % 32, first = threadIdx.x / span * warps + lane / spacing % readers;
            const auto partial = [&](int warp) {
                Pieces found;
#pragma unroll
                for (int i = 0; i < pieces; ++i) found.values[i] = partials[i][warp][lane % spacing];
                return bit_cast<T>(found);
            };
            const auto mine = bit_cast<Pieces>(value);
#pragma unroll
            for (int i = 0; i < pieces; ++i) {
                if (lane < spacing) partials[i][threadIdx.x / 32][lane] = mine.values[i];
            }
            __syncthreads();
            value = partial(first);
#pragma unroll
            for (int warp = readers; warp < warps; warp += readers) value = combine(value, partial(first + warp));
            __syncthreads();  // The next call may write the same array.
            value = within_warp<readers * spacing>(value, combine);
        }
        return value;
    }

    template <int Lanes, class T, class Combine> static __device__ __forceinline__ T within_warp(T value,
                                                                                                 Combine combine) {
#pragma unroll
        for (int mask = spacing; mask < Lanes; mask *= 2) value = combine(value, shuffle_words(value, mask));
        return value;
    }
};
