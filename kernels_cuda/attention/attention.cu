// FlashAttention: softmax(scale * q k^T + mask) v, a tile of keys at a time, with an online softmax.
// A warp takes 16 queries. Scores and accumulators stay in registers, in `mma`'s layout, for float32 too.
#include "common.cuh"

template <class T> struct Strided {
    T* data;
    i64 batch_stride, head_stride, row_stride, column_stride;
    __device__ __forceinline__ T* matrix(i64 batch, i64 head) const {
        return data + batch * batch_stride + head * head_stride;
    }
};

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

// The key, within its tile, of a thread's j-th score for a query.
__device__ __forceinline__ int key_of(int j) { return j / 2 * 8 + threadIdx.x % 4 * 2 + j % 2; }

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
            const float (&near)[4] = probs[ni], (&far)[4] = probs[ni + 1];
            const u32 p[4] = {pack2<T>(near[0], near[1]), pack2<T>(near[2], near[3]), pack2<T>(far[0], far[1]),
                              pack2<T>(far[2], far[3])};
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

// A thread's columns of a row whose weights are all 0. They are NaN where a value is not finite, and otherwise 0.
template <int HeadDim, class T>
__device__ __forceinline__ void store_unweighted(T* to, const Strided<const T>& v, const T* matrix, i64 key_count) {
#pragma unroll 1
    for (int j = 0; key_of(j) < HeadDim; ++j) {
        float sum = 0;
#pragma unroll 1
        for (i64 key = 0; key < key_count; ++key)
            sum += 0.0f * convert<float>(matrix[key * v.row_stride + key_of(j) * v.column_stride]);
        to[key_of(j)] = convert<T>(sum);
    }
}

template <class Config> __global__ void __launch_bounds__(Config::warps * 32)
    attention(const Strided<const typename Config::T> q, const Strided<const typename Config::T> k,
              const Strided<const typename Config::T> v, const Strided<const typename Config::Mask> mask,
              const Strided<typename Config::T> out, i64 heads, i64 heads_per_key_head, i64 query_count,
              i64 key_count) {
    await_turn();
    using T = typename Config::T;
    using KeyTile = SharedTile<T, Config::qk_head_dim>;
    using ValueTile = SharedTile<T, Config::v_head_dim>;
    constexpr int threads = Config::warps * 32, queries = Config::warps * 16, keys = Config::keys;
    constexpr int mmas_n = keys / 8, out_mmas_n = ValueTile::padded / 8;
    constexpr float log2_e = 1.44269504f;

    const u32 tiles = ceil_div(query_count, queries), pair = blockIdx.x / tiles;
    const u32 batch = pair / u32(heads), head = pair % u32(heads), key_head = head / u32(heads_per_key_head);
    const i64 first_query = i64(blockIdx.x % tiles) * queries;
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const i64 my_query = first_query + warp * 16 + lane / 4;  // And the one 8 after it.
    const i64 key_end = Config::is_causal ? min(key_count, first_query + queries) : key_count;

    const KeyTile q_tile{reinterpret_cast<T*>(dynamic_shared())}, k_tile{q_tile.at(queries, 0)};
    const ValueTile v_tile{k_tile.at(keys, 0)};
    const T *key_matrix = k.matrix(batch, key_head), *value_matrix = v.matrix(batch, key_head);
    if (key_end > 0) {
        q_tile.template start_loading<queries, threads, Config::q_in_chunks>(q, q.matrix(batch, head), first_query,
                                                                             query_count);
        k_tile.template start_loading<keys, threads, Config::k_in_chunks>(k, key_matrix, 0, key_count);
    }
    copy_async_commit();

    float acc[out_mmas_n][4] = {}, row_max[2] = {-infinity(), -infinity()}, row_sum[2] = {};
    for (i64 first = 0; first < key_end; first += keys) {
        // V loads during Q K^T, and the next K during P V.
        copy_async_wait<0>();
        __syncthreads();
        v_tile.template start_loading<keys, threads, Config::v_in_chunks>(v, value_matrix, first, key_count);
        copy_async_commit();
        // The mask's loads are issued first, so that they overlap Q K^T too.
        int visible[2];
        typename Config::Mask entries[2][mmas_n * 2] = {};
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            const i64 query = min(my_query + row * 8, query_count - 1);
            visible[row] = min((Config::is_causal ? min(key_count, query + 1) : key_count) - first, (i64)keys);
            if constexpr (Config::has_mask) {
                const i64 step = Config::mask_is_dense ? 1 : mask.column_stride;
                const auto* from = mask.matrix(batch, head) + query * mask.row_stride + first * step;
#pragma unroll
                for (int j = 0; j < mmas_n * 2; ++j)
                    if (key_of(j) < visible[row]) entries[row][j] = from[key_of(j) * step];
            }
        }
        float scores[mmas_n][4] = {};
        multiply_qk(scores, KeyTile{q_tile.at(warp * 16, 0)}, k_tile);
        copy_async_wait<0>();
        __syncthreads();
        if (first + keys < key_end)
            k_tile.template start_loading<keys, threads, Config::k_in_chunks>(k, key_matrix, first + keys, key_count);
        copy_async_commit();

#pragma unroll
        for (int row = 0; row < 2; ++row) {
            float new_max = row_max[row];
#pragma unroll
            for (int j = 0; j < mmas_n * 2; ++j) {
                float& score = scores[j / 2][row * 2 + j % 2];
                bool is_seen = key_of(j) < visible[row];
                score *= Config::scale;
                if constexpr (Config::has_mask && is_same<typename Config::Mask, bool>) {
                    score = entries[row][j] ? score : __int_as_float(Config::masked_score_bits);
                } else if constexpr (Config::has_mask) {
                    score += convert<float>(entries[row][j]);
                }
                score = is_seen ? score : -infinity();
                new_max = fmaxf(new_max, score);
            }
            new_max = warp_reduce<4>(new_max, Maximum{});
            // Subtracting comes before scaling, or a mask of the lowest float would overflow.
            const float base = new_max == -infinity() ? 0.0f : new_max;
            const float rescale = fast_exp2((row_max[row] - base) * log2_e);
            row_max[row] = new_max;
            row_sum[row] *= rescale;
#pragma unroll
            for (int j = 0; j < mmas_n * 2; ++j) {
                float& score = scores[j / 2][row * 2 + j % 2];
                score = fast_exp2((score - base) * log2_e);
                row_sum[row] += score;
            }
#pragma unroll
            for (int j = 0; j < out_mmas_n * 2; ++j) acc[j / 2][row * 2 + j % 2] *= rescale;
        }
        multiply_pv(acc, scores, v_tile);
    }

#pragma unroll
    for (int row = 0; row < 2; ++row) {
        const float total = warp_reduce<4>(row_sum[row], Sum{});
        // A query that may see no key gives zeros, unless it is to give NaN as a lone softmax does.
        const float factor = total == 0 && !(Config::keeps_nan_rows && key_count > 0) ? 0.0f : 1.0f / total;
        if (my_query + row * 8 >= query_count) continue;
        T* to = out.matrix(batch, head) + (my_query + row * 8) * out.row_stride;
#pragma unroll
        for (int ni = 0; ni < out_mmas_n; ++ni) {
            const int column = ni * 8 + lane % 4 * 2;
            const auto both =
                convert_vector<T>(Vector<float, 2>{acc[ni][row * 2] * factor, acc[ni][row * 2 + 1] * factor});
            if constexpr (Config::v_head_dim % 2 == 0) {
                if (column < Config::v_head_dim) store_global_vector(to + column, both);
            } else {
                if (column < Config::v_head_dim) to[column] = both[0];
                if (column + 1 < Config::v_head_dim) to[column + 1] = both[1];
            }
        }
        if (Config::zeroes_nan_rows && total != total)
            store_unweighted<Config::v_head_dim>(to, v, value_matrix, key_count);
    }
}
