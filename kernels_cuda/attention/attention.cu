// FlashAttention: softmax(scale * q k^T + mask) v, a tile of keys at a time, with an online softmax.
// A warp takes 16 queries. Scores and accumulators stay in registers, in `mma`'s layout, for float32 too.
#include "online_softmax.cuh"

// Rows of a head in shared memory. The 16 spare bytes put the same column of neighbouring rows in different banks.
template <class T, int HeadDim> struct SharedTile {
    static constexpr int chunk = 16 / sizeof(T);
    static constexpr int padded = ceil_div(HeadDim, 16) * 16;
    static constexpr int stride = padded + chunk;
    T* data;

    __device__ __forceinline__ T* at(int row, int column) const { return data + row * stride + column; }

    // All that lies outside the matrix becomes zero.
    template <int Count, int Threads, bool InChunks>
    __device__ __forceinline__ void start_loading(const Strided<const T>& from, const T* matrix, i64 first,
                                                  i64 end) const {
        constexpr int step = InChunks ? chunk : 1, steps = padded / step;
        const T* tile = matrix + first * from.row_stride;
        const int rows = min(end - first, (i64)Count);
#pragma unroll 8
        for (int pass = 0; pass < ceil_div(Count * steps, Threads); ++pass) {
            const u32 i = pass * Threads + threadIdx.x;
            const int row = i / steps, column = i % steps * step;
            if (Count * steps % Threads != 0 && row >= Count) break;
            const bool valid = row < rows && (padded == HeadDim || column < HeadDim);
            const T* source = tile + row * from.row_stride + column * (InChunks ? 1 : from.column_stride);
            if constexpr (InChunks) {
                copy_async16(at(row, column), valid ? source : matrix, valid);
            } else {
                *at(row, column) = valid ? *source : T{};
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

template <class Config> __global__ void __launch_bounds__(Config::warps * 32)
    attention(const Attention<Config> problem) {
    await_turn();
    using T = typename Config::T;
    using KeyTile = SharedTile<T, Config::qk_head_dim>;
    using ValueTile = SharedTile<T, Config::v_head_dim>;
    constexpr int threads = Config::warps * 32, queries = Config::warps * 16, keys = Config::keys;
    const auto &q = problem.q, &k = problem.k, &v = problem.v;

    const u32 tiles = ceil_div(problem.query_count, queries);
    const Head head = problem.head(blockIdx.x / tiles);
    const i64 first_query = i64(blockIdx.x % tiles) * queries, key_count = problem.key_count;
    const i64 key_end = problem.keys_seen_before(first_query + queries);

    const KeyTile q_tile{reinterpret_cast<T*>(dynamic_shared())}, k_tile{q_tile.at(queries, 0)};
    const ValueTile v_tile{k_tile.at(keys, 0)};
    const T *key_matrix = k.matrix(head.batch, head.of_keys), *value_matrix = v.matrix(head.batch, head.of_keys);
    if (key_end > 0) {
        q_tile.template start_loading<queries, threads, Config::q_in_chunks>(q, q.matrix(head.batch, head.index),
                                                                             first_query, problem.query_count);
        k_tile.template start_loading<keys, threads, Config::k_in_chunks>(k, key_matrix, 0, key_count);
    }
    copy_async_commit();

    OnlineSoftmax<Config, ValueTile::padded> rows = {problem, head, first_query};
    for (i64 first = 0; first < key_end; first += keys) {
        // V and the mask load during Q K^T, and the next K during P V.
        copy_async_wait<0>();
        __syncthreads();
        v_tile.template start_loading<keys, threads, Config::v_in_chunks>(v, value_matrix, first, key_count);
        copy_async_commit();
        const auto mask = rows.load_mask(first);
        float scores[keys / 8][4] = {};
        multiply_qk(scores, KeyTile{q_tile.at(threadIdx.x / 32 * 16, 0)}, k_tile);
        copy_async_wait<0>();
        __syncthreads();
        if (first + keys < key_end)
            k_tile.template start_loading<keys, threads, Config::k_in_chunks>(k, key_matrix, first + keys, key_count);
        copy_async_commit();

        rows.rescale(rows.template weigh<true>(scores, mask));
        multiply_pv(rows.acc, scores, v_tile);
    }
    rows.store();
}
