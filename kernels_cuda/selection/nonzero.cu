// NonZero. Each block has a tile of the flags. It counts its own, and then writes them after those of earlier tiles.
#include "indexer.cuh"
#include "prefix_sum.cuh"

constexpr int per_thread = 16;

// A bit for each of this thread's flags, of those from `start` on.
__device__ __forceinline__ u32 own_flags(const unsigned char* flags, i64 start, i64 end) {
    const i64 first = start + threadIdx.x * per_thread;
    if (first >= end) return 0;
    const auto bytes = load_strided<per_thread, true>(flags + first, 1, end - first);
    u32 bits = 0;
#pragma unroll
    for (int e = 0; e < per_thread; ++e) bits |= u32(bytes[e] != 0 && first + e < end) << e;
    return bits;
}

template <class Config> __global__ void __launch_bounds__(Config::threads)
    count_flags(const unsigned char* flags, i64 size, i64 tile, i64* tile_counts) {
    await_turn();
    const i64 end = min((blockIdx.x + 1) * tile, size);
    i64 own = 0, total;
    for (i64 start = blockIdx.x * tile; start < end; start += Config::threads * per_thread) {
        own += __popc(own_flags(flags, start, end));
    }
    block_exclusive_sum<Config::threads>(own, total);
    if (threadIdx.x == 0) tile_counts[blockIdx.x] = total;
}

template <int Rank> struct Sides {
    i64 sizes[Rank];
};

template <class Config> __global__ void __launch_bounds__(Config::threads)
    list_flags(const unsigned char* flags, i64 size, i64 tile, const i64* tile_counts, i64* out, i64* count,
               const Sides<Config::rank> sides) {
    await_turn();
    constexpr int threads = Config::threads;
    __shared__ unsigned short found[threads * per_thread];  // So that neighbouring threads write neighbouring places.
    i64 earlier = 0, written;
    for (int other = threadIdx.x; other < blockIdx.x; other += threads) earlier += tile_counts[other];
    block_exclusive_sum<threads>(earlier, written);
    const i64 end = min((blockIdx.x + 1) * tile, size);
    for (i64 start = blockIdx.x * tile; start < end; start += threads * per_thread) {
        u32 bits = own_flags(flags, start, end);
        int total, place = block_exclusive_sum<threads>(__popc(bits), total);
        for (; bits; bits &= bits - 1) found[place++] = threadIdx.x * per_thread + __ffs(bits) - 1;
        __syncthreads();
        for (int i = threadIdx.x; i < total; i += threads) {
            i64 position = start + found[i];
#pragma unroll
            for (int axis = Config::rank - 1; axis >= 0; --axis) {
                const i64 outer = axis == 0 ? 0 : quotient(position, sides.sizes[axis]);
                out[axis * size + written + i] = position - outer * sides.sizes[axis];
                position = outer;
            }
        }
        written += total;
    }
    if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) *count = written;
}
