// FlashAttention: softmax(scale * q k^T + mask) v, a tile of keys at a time, with an online softmax.
// A warp takes 16 queries. Scores and accumulators stay in registers, in `mma`'s layout, for float32 too.
#include "tiles.cuh"

template <class Config> __global__ void __launch_bounds__(Config::warps * 32)
    attention(const Attention<Config> problem) {
    await_turn();
    using T = typename Config::T;
    using KeyTile = SharedTile<T, Config::qk_head_dim>;
    using ValueTile = SharedTile<T, Config::v_head_dim>;
    constexpr int threads = Config::warps * 32, queries = Config::warps * 16, keys = Config::keys;
    const auto& q = problem.q;
    const auto &k = problem.k, &v = problem.v;

    const u32 tiles = ceil_div(problem.query_count, queries);
    const Head head = problem.head(blockIdx.x / tiles);
    const i64 first_query = i64(blockIdx.x % tiles) * queries, key_count = problem.key_count;
    const i64 key_end = problem.keys_seen_before(first_query + queries);

    const KeyTile q_tile{reinterpret_cast<T*>(dynamic_shared())}, k_tile{q_tile.at(queries, 0)};
    const ValueTile v_tile{k_tile.at(keys, 0)};
    const auto *key_matrix = k.matrix(head.batch, head.of_keys), *value_matrix = v.matrix(head.batch, head.of_keys);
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
