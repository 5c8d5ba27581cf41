// What comes before attention where a call has many queries. Some blocks extend the cache, and the rest turn queries.
#include "cache.cuh"

template <class Config> __global__ void __launch_bounds__(Config::threads)
    extend_cache(const Extension<Config> extension, const Strided<const typename Config::T> q,
                 const Strided<typename Config::T> turned_q, i64 heads, i64 key_heads, i64 query_count, i64 key_count,
                 i64 cache_blocks) {
    await_turn();
    constexpr int rows = Config::rows, width = Config::qk_head_dim;
    const bool is_for_cache = blockIdx.x < cache_blocks;
    const u32 block = is_for_cache ? blockIdx.x : blockIdx.x - cache_blocks;
    const i64 count = is_for_cache ? key_count : query_count;
    const u32 tiles = ceil_div(count, rows), pair = block / tiles, own_heads = is_for_cache ? key_heads : heads;
    const i64 batch = pair / own_heads, head = pair % own_heads;
    const i64 first = i64(block % tiles) * rows, end = min(first + rows, count);
    if (is_for_cache) return extension.template make_rows<Config::threads>(batch, head, first, end, key_count);
    for (int i = threadIdx.x; i < (end - first) * width; i += Config::threads) {
        const float element = extension.rotation.turned(q, batch, head, first + i / width, i % width);
        turned_q.row(batch, head, first + i / width)[i % width] = convert<typename Config::T>(element);
    }
}
