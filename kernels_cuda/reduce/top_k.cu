// Radix select, with a block for each row: it finds the k-th key a byte at a time, then sorts the keys up to it.
#include "indexer.cuh"

// The lowest key is the best element. Its low word is the position, so no two are equal and the first of equal
// values wins. NaN comes last, as in NumPy.
template <bool Largest, class T> __device__ __forceinline__ u64 key_of(T value, u32 position) {
    u32 rank;
    if constexpr (is_same<T, float> || is_float16<T>) {
        const float x = to_float(value);
        if (x != x) return 0xffffffffull << 32 | position;
        const u32 bits = x == 0 ? 0 : __float_as_uint(x);
        rank = bits >> 31 ? ~bits : bits | 0x80000000u;
    } else {
        rank = u32(int(value)) ^ 0x80000000u;
    }
    return u64(Largest ? ~rank : rank) << 32 | position;
}

// The keys that start with `prefix` are the candidates: `wanted` of them are among the best, out of `matching`.
struct Search {
    u64 prefix;
    u32 wanted, matching;
};

// For the first warp. Takes the next byte into the prefix, given the candidates' histogram of that byte.
__device__ __forceinline__ void narrow(Search& shared, Search search, const u32 (&counts)[256]) {
    const int lane = threadIdx.x;
    u32 own = 0;
    for (int i = 0; i < 8; ++i) own += counts[8 * lane + i];
    u32 through = own;
    for (int distance = 1; distance < 32; distance *= 2) {
        const u32 earlier = __shfl_up_sync(0xffffffffu, through, distance);
        if (lane >= distance) through += earlier;
    }
    u32 before = through - own;
    for (int byte = 8 * lane; byte < 8 * lane + 8; before += counts[byte++]) {
        if (before < search.wanted && search.wanted <= before + counts[byte]) {
            shared = {search.prefix << 8 | byte, search.wanted - before, counts[byte]};
        }
    }
}

// A bitonic network. The keys are ready for all threads when it returns.
template <int Threads, int Count> __device__ __forceinline__ void sort(u64 (&keys)[Count]) {
    __syncthreads();
    for (int length = 2; length <= Count; length *= 2) {
        for (int gap = length / 2; gap > 0; gap /= 2) {
            for (int pair = threadIdx.x; pair < Count / 2; pair += Threads) {
                const int low = 2 * pair - (pair & (gap - 1));
                const u64 a = keys[low], b = keys[low + gap];
                if ((a > b) == ((low & length) == 0)) keys[low] = b, keys[low + gap] = a;
            }
            __syncthreads();
        }
    }
}

template <class Config> __global__ void __launch_bounds__(Config::threads)
    top_k(const typename Config::T* x, typename Config::T* values, i64* indices, const Indexer<Config::rank, 2> indexer,
          i64 columns, i64 k, i64 step, i64 out_step) {
    await_turn();
    constexpr int threads = Config::threads;
    __shared__ u64 best[Config::capacity];
    __shared__ u32 counts[256], collected;
    __shared__ Search narrowed;
    const auto offsets = indexer.offsets(blockIdx.x);
    x += offsets[0];
    const auto for_each_key = [&](auto visit) {
        constexpr int in_flight = 4;
        for (i64 first = threadIdx.x; first < columns; first += in_flight * threads) {
            typename Config::T elements[in_flight];
#pragma unroll
            for (int i = 0; i < in_flight; ++i) elements[i] = x[min(first + i * threads, columns - 1) * step];
#pragma unroll
            for (int i = 0; i < in_flight; ++i) {
                if (first + i * threads < columns) visit(key_of<Config::largest>(elements[i], first + i * threads));
            }
        }
    };

    for (int i = threadIdx.x; i < Config::capacity; i += threads) best[i] = ~0ull;
    if (threadIdx.x == 0) collected = 0;
    Search search = {0, u32(k), u32(columns)};
    int shift = 64;
    do {
        shift -= 8;
        for (int i = threadIdx.x; i < 256; i += threads) counts[i] = 0;
        __syncthreads();
        for_each_key([&](u64 key) {
            if (key >> shift >> 8 == search.prefix) atomicAdd(&counts[key >> shift & 255], 1u);
        });
        __syncthreads();
        if (threadIdx.x < 32) narrow(narrowed, search, counts);
        __syncthreads();
        search = narrowed;
    } while (search.wanted < search.matching);

    for_each_key([&](u64 key) {
        if (key >> shift <= search.prefix) best[atomicAdd(&collected, 1u)] = key;
    });
    sort<threads>(best);
    for (int i = threadIdx.x; i < k; i += threads) {
        const u32 position = u32(best[i]);
        if (values) values[offsets[1] + i * out_step] = x[position * step];
        if (indices) indices[offsets[1] + i * out_step] = position;
    }
}
