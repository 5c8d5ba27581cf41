// A warp's products for 16 queries and a tile of keys, which lie in shared memory.
#pragma once
#include "online_softmax.cuh"

// Rows of a head in shared memory. The 16 spare bytes put the same column of neighbouring rows in different banks.
template <class T, int HeadDim> struct SharedTile {
    static constexpr int chunk = 16 / sizeof(T);
    static constexpr int padded = ceil_div(HeadDim, 16) * 16;
    static constexpr int stride = padded + chunk;
    T* data;

    __device__ __forceinline__ T* at(int row, int column) const { return data + row * stride + column; }

    // All that lies outside the matrix becomes zero.
    template <int Count, int Threads, bool InChunks, class From>
    __device__ __forceinline__ void start_loading(const Strided<const From>& from, const From* matrix, i64 first,
                                                  i64 end) const {
        constexpr int step = InChunks ? chunk : 1, steps = padded / step;
        const From* tile = matrix + first * from.row_stride;
        const int rows = min(end - first, (i64)Count);
#pragma unroll 8
        for (int pass = 0; pass < ceil_div(Count * steps, Threads); ++pass) {
            const u32 i = pass * Threads + threadIdx.x;
            const int row = i / steps, column = i % steps * step;
            if (Count * steps % Threads != 0 && row >= Count) break;
            const bool valid = row < rows && (padded == HeadDim || column < HeadDim);
            const From* source = tile + row * from.row_stride + column * (InChunks ? 1 : from.column_stride);
            if constexpr (InChunks && is_same<From, T>) {
                copy_async16(at(row, column), valid ? source : matrix, valid);
            } else if constexpr (InChunks) {
                const auto loaded = valid ? load_vector<chunk>(source) : Vector<From, chunk>{};
                store_vector(at(row, column), convert_vector<T>(loaded));
            } else {
                *at(row, column) = valid ? convert<T>(*source) : T{};
            }
        }
    }
};

template <int MmasN, class T, int HeadDim>
__device__ __forceinline__ void multiply_qk(float (&scores)[MmasN][4], SharedTile<T, HeadDim> queries,
                                            SharedTile<T, HeadDim> keys) {
    const int lane = threadIdx.x % 32;
    if constexpr (is_float16<T>) {
#pragma unroll
        for (int column = 0; column < SharedTile<T, HeadDim>::padded; column += 16) {
            u32 q[4];
            load_matrices(q, queries.at(lane % 16, column + lane / 16 * 8));
#pragma unroll
            for (int ni = 0; ni < MmasN; ni += 2) {
                u32 k[4];
                load_matrices(k, keys.at(ni * 8 + lane / 16 * 8 + lane % 8, column + lane / 8 % 2 * 8));
                mma<T>(scores[ni], q, {k[0], k[1]});
                mma<T>(scores[ni + 1], q, {k[2], k[3]});
            }
        }
    } else {
#pragma unroll 2
        for (int column = 0; column < HeadDim; column += 4) {
            const Vector<float, 4> q[2] = {load_vector<4>(queries.at(lane / 4, column)),
                                           load_vector<4>(queries.at(lane / 4 + 8, column))};
#pragma unroll
            for (int j = 0; j < MmasN * 2; ++j) {
                const auto k = load_vector<4>(keys.at(key_of(j), column));
#pragma unroll
                for (int i = 0; i < 8; ++i) {
                    float& score = scores[j / 2][i % 2 * 2 + j % 2];
                    score = fmaf(q[i % 2][i / 2], k[i / 2], score);
                }
            }
        }
    }
}

template <int OutMmasN, int MmasN, class T, int HeadDim>
__device__ __forceinline__ void multiply_pv(float (&acc)[OutMmasN][4], const float (&probs)[MmasN][4],
                                            SharedTile<T, HeadDim> values) {
    const int lane = threadIdx.x % 32;
    if constexpr (is_float16<T>) {
#pragma unroll
        for (int ni = 0; ni < MmasN; ni += 2) {
            u32 p[4];
            pack_weights<T>(p, probs[ni], probs[ni + 1]);
#pragma unroll
            for (int out = 0; out < OutMmasN; out += 2) {
                u32 v[4];
                load_matrices_transposed(v, values.at(ni * 8 + lane % 16, out * 8 + lane / 16 * 8));
                mma<T>(acc[out], p, {v[0], v[1]});
                mma<T>(acc[out + 1], p, {v[2], v[3]});
            }
        }
    } else {
        // A query's probabilities are spread over a quad of lanes. Each lane gets the others' by shuffles.
#pragma unroll 1
        for (int peer = 0; peer < 4; ++peer) {
#pragma unroll
            for (int j = 0; j < MmasN * 2; ++j) {
                const float p[2] = {shuffle_xor(probs[j / 2][j % 2], peer),
                                    shuffle_xor(probs[j / 2][2 + j % 2], peer)};
                const float* row = values.at(j / 2 * 8 + (lane % 4 ^ peer) * 2 + j % 2, lane % 4 * 2);
#pragma unroll
                for (int out = 0; out < ceil_div(HeadDim, 8); ++out) {
                    const auto v = load_vector<2>(row + out * 8);
#pragma unroll
                    for (int i = 0; i < 4; ++i) acc[out][i] = fmaf(p[i / 2], v[i % 2], acc[out][i]);
                }
            }
        }
    }
}
