// Attention for a few queries against many keys. The queries of all heads that share a key head are the rows of one
// tile, so the cache is read once. The keys are split among blocks, and among a block's warps, whose sums are then
// merged in a fixed order. With a cache, each block first makes the rows that it is to read.
#include "cache.cuh"
#include "tiles.cuh"

// Some keys' share of one element of the result.
struct Share {
    float row_max, row_sum, acc;
};

// `read(part, index)` is an element of that part's row: the accumulators, then the maximum, then the sum.
template <int Width, class Read> __device__ __forceinline__ Share merged(int parts, int column, Read read) {
    Share all = {-infinity(), 0, 0};
#pragma unroll 4
    for (int part = 0; part < parts; ++part) all.row_max = fmaxf(all.row_max, read(part, Width));
#pragma unroll 4
    for (int part = 0; part < parts; ++part) {
        const float weight = softmax_weight(read(part, Width), all.row_max);
        all.row_sum += weight * read(part, Width + 1);
        all.acc += weight * read(part, column);
    }
    return all;
}

template <class Config> __global__ void __launch_bounds__(Config::warps * 32)
    decoding_attention(const Attention<Config> problem, i64 keys_per_block, float* partials, u32* arrivals,
                       const Extension<Config> extension) {
    await_turn();
    using T = typename Config::T;
    using KeyTile = SharedTile<T, Config::qk_head_dim>;
    using ValueTile = SharedTile<T, Config::v_head_dim>;
    constexpr int threads = Config::warps * 32, keys = Config::warps * Config::keys;
    constexpr int mmas_n = Config::keys / 8, out_mmas_n = ValueTile::padded / 8;
    constexpr int width = Config::v_head_dim, share_width = width + 2;

    const auto &k = problem.k, &v = problem.v;
    const i64 key_count = problem.key_count;
    const u32 group = problem.heads_per_key_head, key_heads = u32(problem.heads) / group, queries = problem.query_count;
    const u32 tiles = ceil_div(group * queries, 16), pair = blockIdx.x / tiles, first_row = blockIdx.x % tiles * 16;
    const u32 batch = pair / key_heads, key_head = pair % key_heads;
    const int rows = min(int(group * queries - first_row), 16), warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const auto head_of = [&](int row) { return key_head * group + (first_row + row) / queries; };
    const auto query_of = [&](int row) { return (first_row + row) % queries; };
    const i64 begin = blockIdx.y * keys_per_block, end = min(begin + keys_per_block, key_count);

    const KeyTile q_tile{reinterpret_cast<T*>(dynamic_shared())}, k_tile{q_tile.at(16, 0)};
    const ValueTile v_tile{k_tile.at(keys, 0)};
    for (int i = threadIdx.x; i < 16 * KeyTile::padded; i += threads) {
        const int row = i / KeyTile::padded, column = i % KeyTile::padded;
        float element = 0;
        if (row < rows && column < Config::qk_head_dim)
            element = extension.rotation.turned(problem.q, batch, head_of(row), query_of(row), column);
        *q_tile.at(row, column) = convert<T>(element);
    }
    // Where a key head has several tiles of rows, their blocks write the same numbers.
    if constexpr (Config::extends) extension.template make_rows<threads>(batch, key_head, begin, end, key_count);

    const auto *key_matrix = k.matrix(batch, key_head), *value_matrix = v.matrix(batch, key_head);
    OnlineSoftmax<Config, ValueTile::padded> softmax = {problem, {batch, 0, key_head}, 0};
    for (i64 first = begin; first < end; first += keys) {
        __syncthreads();
        k_tile.template start_loading<keys, threads, Config::k_in_chunks>(k, key_matrix, first, end);
        v_tile.template start_loading<keys, threads, Config::v_in_chunks>(v, value_matrix, first, end);
        copy_async_commit();
        typename decltype(softmax)::MaskTile mask = {};
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            const int row = min(lane / 4 + side * 8, rows - 1);
            softmax.load_mask_row(mask, side, head_of(row), query_of(row), first + warp * Config::keys);
        }
        copy_async_wait<0>();
        __syncthreads();
        float scores[mmas_n][4] = {};
        multiply_qk(scores, q_tile, KeyTile{k_tile.at(warp * Config::keys, 0)});
        softmax.rescale(softmax.template weigh<true>(scores, mask));
        multiply_pv(softmax.acc, scores, ValueTile{v_tile.at(warp * Config::keys, 0)});
    }

    __syncthreads();
    float* shares = reinterpret_cast<float*>(dynamic_shared());
#pragma unroll
    for (int side = 0; side < 2; ++side) {
        const float total = warp_reduce<4>(softmax.row_sum[side], Sum{});
        if (lane / 4 + side * 8 >= rows) continue;
        float* share = shares + (warp * 16 + lane / 4 + side * 8) * share_width;
#pragma unroll
        for (int j = 0; j < out_mmas_n * 2; ++j)
            if (key_of(j) < width) share[key_of(j)] = softmax.acc[j / 2][side * 2 + j % 2];
        if (lane % 4 == 0) share[width] = softmax.row_max[side], share[width + 1] = total;
    }
    __syncthreads();

    const auto finish = [&](int row, int column, Share all) {
        float element = all.acc * problem.normalizer(all.row_sum);
        if (Config::zeroes_nan_rows && all.row_sum != all.row_sum) element = problem.unweighted(softmax.head, column);
        problem.out.row(batch, head_of(row), query_of(row))[column] = convert<T>(element);
    };
    const auto partial = [&](int block, int row) {
        return partials + ((blockIdx.x * gridDim.y + block) * 16 + row) * share_width;
    };
    for (int i = threadIdx.x; i < rows * width; i += threads) {
        const int row = i / width, column = i % width;
        const auto read = [&](int part, int index) { return shares[(part * 16 + row) * share_width + index]; };
        const Share all = merged<width>(Config::warps, column, read);
        if (gridDim.y == 1) {
            finish(row, column, all);
        } else {
            float* to = partial(blockIdx.y, row);
            to[column] = all.acc;
            if (column == 0) to[width] = all.row_max, to[width + 1] = all.row_sum;
        }
    }
    if (gridDim.y == 1 || !arrives_last(arrivals)) return;
    for (int i = threadIdx.x; i < rows * width; i += threads) {
        const auto read = [&](int part, int index) { return load_coherent(partial(part, i / width) + index); };
        finish(i / width, i % width, merged<width>(gridDim.y, i % width, read));
    }
}
