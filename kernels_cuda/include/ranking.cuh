// Finding and sorting the best of many keys within a block. The lowest key is the best.
#pragma once
#include "indexer.cuh"

template <bool IsWide> struct RankOf { using Type = u32; };
template <> struct RankOf<true> { using Type = u64; };

// A number that orders elements as ONNX does. NaN comes last, as in NumPy.
template <bool Largest, class T> __device__ __forceinline__ auto rank_of(T value) {
    using Rank = typename RankOf<sizeof(T) == 8>::Type;
    constexpr Rank sign = Rank(1) << (8 * sizeof(Rank) - 1);
    Rank rank;
    if constexpr (is_float16<T>) {
        return rank_of<Largest>(to_float(value));
    } else {
        if constexpr (is_same<T, float> || is_same<T, double>) {
            if (value != value) return ~Rank(0);
            const Rank bits = value == 0 ? 0 : bit_cast<Rank>(value);
            rank = bits & sign ? ~bits : bits | sign;
        } else {
            rank = T(-1) < 0 ? Rank(value) ^ sign : Rank(value);
        }
        return Largest ? ~rank : rank;
    }
}

// Its low word is the position, so no two keys are equal and the first of equal values wins.
template <bool Largest, class T> __device__ __forceinline__ u64 key_of(T value, u32 position) {
    static_assert(sizeof(T) <= 4);
    return u64(rank_of<Largest>(value)) << 32 | position;
}

// Calls `visit(element, position)` for each element of a row, in some thread of the block.
template <int Threads, class T, class Visit>
__device__ __forceinline__ void for_each_element(const T* row, i64 columns, i64 step, Visit visit) {
    constexpr int in_flight = 4;
    for (i64 first = threadIdx.x; first < columns; first += in_flight * Threads) {
        T elements[in_flight];
#pragma unroll
        for (int i = 0; i < in_flight; ++i) elements[i] = row[min(first + i * Threads, columns - 1) * step];
#pragma unroll
        for (int i = 0; i < in_flight; ++i) {
            if (first + i * Threads < columns) visit(elements[i], u32(first + i * Threads));
        }
    }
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

// A bitonic network over `count` keys. All its comparisons point one way, so those with missing keys can be left out.
// The keys are ready for all threads when it returns.
template <int Threads, class Key> __device__ __forceinline__ void sort(Key* keys, int count) {
    __syncthreads();
    for (int length = 2; length < 2 * count; length *= 2) {
        for (int gap = length / 2; gap > 0; gap /= 2) {
            for (int pair = threadIdx.x; pair < count; pair += Threads) {
                const int low = 2 * pair - (pair & (gap - 1)), high = low ^ (2 * gap == length ? length - 1 : gap);
                if (high >= count) continue;
                const Key a = keys[low], b = keys[high];
                if (b < a) keys[low] = b, keys[high] = a;
            }
            __syncthreads();
        }
    }
}

// Radix select: finds the k-th of `total` keys a byte at a time, and puts the keys up to it in `best`, in no order.
// `for_each_key(visit)` must visit the same keys each time. The caller needs a barrier before it reads them.
template <int Threads, class ForEachKey>
__device__ __forceinline__ void select_best(u64* best, u32 k, u32 total, ForEachKey for_each_key) {
    __shared__ u32 counts[256], collected;
    __shared__ Search narrowed;
    if (threadIdx.x == 0) collected = 0;
    __syncthreads();
    Search search = {0, k, total};
    int shift = 64;
    while (search.wanted < search.matching) {
        shift -= 8;
        for (int i = threadIdx.x; i < 256; i += Threads) counts[i] = 0;
        __syncthreads();
        for_each_key([&](u64 key) {
            if (key >> shift >> 8 == search.prefix) atomicAdd(&counts[key >> shift & 255], 1u);
        });
        __syncthreads();
        if (threadIdx.x < 32) narrow(narrowed, search, counts);
        __syncthreads();
        search = narrowed;
    }
    for_each_key([&](u64 key) {
        if (shift == 64 || key >> shift <= search.prefix) best[atomicAdd(&collected, 1u)] = key;
    });
}
