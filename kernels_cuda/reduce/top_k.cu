// TopK. A block selects a small k from its row. For a large one, short runs are sorted and then merged.
#include "ranking.cuh"

template <class Config> struct Rows {
    const typename Config::T* x;
    typename Config::T* values;
    i64* indices;
    Indexer<Config::rank, 2> indexer;  // Gives offsets in the input and the outputs.
    i64 columns, k, step, out_step;
    const i64* count;

    // A place past the end of a padded row gets zeros.
    __device__ __forceinline__ void store(const Vector<i64, 2>& offsets, i64 place, bool exists, i64 position) const {
        const i64 to = offsets[1] + place * out_step;
        if (values) values[to] = exists ? x[offsets[0] + position * step] : typename Config::T{};
        if (indices) indices[to] = exists ? position : 0;
    }
};

template <class Config> __global__ void __launch_bounds__(Config::threads) top_k(const Rows<Config> rows) {
    await_turn();
    constexpr int threads = Config::threads;
    __shared__ u64 best[Config::capacity];
    const auto offsets = rows.indexer.offsets(blockIdx.x);
    const i64 columns = in_use(rows.count, rows.columns), k = min(rows.k, columns);
    select_best<threads>(best, k, columns, [&](auto visit) {
        for_each_element<threads>(rows.x + offsets[0], columns, rows.step, [&](auto element, u32 position) {
            visit(key_of<Config::largest>(element, position));
        });
    });
    sort<threads>(best, k);
    for (int i = threadIdx.x; i < rows.k; i += threads) rows.store(offsets, i, i < k, i < k ? u32(best[i]) : 0);
}

struct alignas(16) Entry {
    u64 rank, position;
    __device__ __forceinline__ bool operator<(const Entry& other) const {
        return rank < other.rank || (rank == other.rank && position < other.position);
    }
};

// A block sorts one run of one row.
template <class Config> __global__ void __launch_bounds__(Config::threads)
    sort_runs(const Rows<Config> rows, Entry* entries) {
    await_turn();
    __shared__ Entry run[Config::run];
    const i64 runs = ceil_div(rows.columns, Config::run), row = quotient(blockIdx.x, runs);
    const i64 first = (blockIdx.x - row * runs) * Config::run;
    const int length = max(min(in_use(rows.count, rows.columns) - first, i64(Config::run)), 0ll);
    const auto* x = rows.x + rows.indexer.offsets(row)[0];
    for (int i = threadIdx.x; i < length; i += Config::threads) {
        run[i] = {rank_of<Config::largest>(x[(first + i) * rows.step]), u64(first + i)};
    }
    sort<Config::threads>(run, length);
    for (int i = threadIdx.x; i < length; i += Config::threads) entries[row * rows.columns + first + i] = run[i];
}

// Merges `ways` runs into one. A thread finds its entry's place by counting the better ones in each other run.
template <class Config> __global__ void __launch_bounds__(Config::threads)
    merge_runs(const Entry* from, Entry* to, i64 total, i64 columns, i64 run, const i64* count) {
    await_turn();
    const i64 index = thread_in_grid<Config::threads>();
    if (index >= total) return;
    const i64 own = modulo(index, columns), length = in_use(count, columns);
    if (own >= length) return;
    from += index - own;
    const Entry entry = from[own];
    const i64 start = own - modulo(own, run * Config::ways), end = min(start + run * Config::ways, length);
    i64 place = start;
    for (i64 first = start; first < end; first += run) {
        i64 low = first, high = min(first + run, end);
        if (first <= own && own < high) low = high = own;
        while (low < high) {
            const i64 middle = (low + high) / 2;
            if (from[middle] < entry) low = middle + 1;
            else high = middle;
        }
        place += low - first;
    }
    to[index - own + place] = entry;
}

template <class Config> __global__ void __launch_bounds__(Config::threads)
    take_sorted(const Rows<Config> rows, const Entry* even, const Entry* odd, i64 merges, i64 total) {
    await_turn();
    const i64 index = thread_in_grid<Config::threads>();
    if (index >= total) return;
    const i64 row = quotient(index, rows.k), place = index - row * rows.k;
    const bool exists = place < in_use(rows.count, rows.columns);
    const i64 position = exists ? (merges % 2 ? odd : even)[row * rows.columns + place].position : 0;
    rows.store(rows.indexer.offsets(row), place, exists, position);
}
