#include "indexer.cuh"
#include "prefix_sum.cuh"

// A block takes a row if `cooperative`, and otherwise a thread does.
template <class Config> __global__ void __launch_bounds__(Config::threads)
    cumulative_sum(const typename Config::T* x, typename Config::T* out, const Indexer<Config::rank, 2> indexer,
                   i64 rows, i64 columns, i64 step, i64 out_step) {
    await_turn();
    using Number = typename Config::Number;
    constexpr int items = 4, group_size = Config::cooperative ? Config::threads : 1;
    const i64 row = Config::cooperative ? blockIdx.x : thread_in_grid<Config::threads>();
    if (row >= rows) return;
    const auto offsets = indexer.offsets(row);
    Number carried = 0;
    for (i64 start = 0; start < columns; start += group_size * items) {
        const i64 first = start + threadIdx.x % group_size * items;
        Number values[items], sum = 0, own = 0;
#pragma unroll
        for (int i = 0; i < items; ++i) {
            values[i] = first + i < columns ? convert<Number>(x[offsets[0] + (first + i) * step]) : 0;
            own += values[i];
        }
        if constexpr (Config::cooperative) sum = block_exclusive_sum<Config::threads>(Number(own), own);
        sum += carried;
        carried += own;
#pragma unroll
        for (int i = 0; i < items; ++i) {
            const Number result = Config::exclusive ? sum : sum + values[i];
            if (first + i < columns) out[offsets[1] + (first + i) * out_step] = convert<typename Config::T>(result);
            sum += values[i];
        }
    }
}
