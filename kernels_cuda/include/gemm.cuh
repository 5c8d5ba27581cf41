// The GEMM that matmuls and convolutions share: out[m][n] = sum over k of a[m][k] * b[n][k]. a and b are K-major.
//
// A block computes a tile of block_m x block_n. Its main loop takes one K block at a time through a multistage
// cp.async pipeline. A `Problem` says where the rows of a and b lie and where results go.
// Rows move in chunks of 16 bytes, so each starts on a multiple of 16 bytes, and K is a whole number of chunks.
#pragma once
#include "epilogue.cuh"

// Bytes are summed exactly. Those of b are always signed, whatever T is.
template <int OperandBytes> struct AccumulatorOf { using Type = float; };
template <> struct AccumulatorOf<1> { using Type = int; };

// `mma` gives a thread 2 columns of each mma tile. With b's rows in this order, 4 tiles give it 8 neighbours.
__device__ __forceinline__ int permuted_n(int position) {
    return (position & ~31) + (position & 6) * 4 + (position >> 3 & 3) * 2 + (position & 1);
}

// The sums of 8 neighbouring columns, as the epilogue should see them. A `Problem` may mend them first.
template <class Config, class Problem, class Output>
__device__ __forceinline__ Output finished(const Problem& problem, u32 batch, i64 m, i64 n, Output sums) {
    if constexpr (requires { problem.mend(batch, m, n, sums); }) problem.mend(batch, m, n, sums);
    return sums;
}

template <class Config> struct Tiling {
    using T = typename Config::T;
    static constexpr int chunk = 16 / sizeof(T);
    static constexpr int block_k = Config::chunks * chunk;
    static constexpr int threads = 32 * Config::warps_m * Config::warps_n;
    static constexpr int rows_per_pass = threads / Config::chunks;
    static constexpr int a_passes = Config::block_m / rows_per_pass;
    static constexpr int b_passes = Config::block_n / rows_per_pass;
    static constexpr int warp_m = Config::block_m / Config::warps_m;
    static constexpr int warp_n = Config::block_n / Config::warps_n;
    static constexpr int mmas_m = warp_m / 16;  // A warp's tile, counted in mma tiles of 16 x 8.
    static constexpr int mmas_n = warp_n / 8;
    static constexpr int row_bytes = Config::chunks * 16;
    static constexpr int stage_bytes = (Config::block_m + Config::block_n) * row_bytes;
    static_assert(Config::block_m % rows_per_pass == 0 && Config::block_n % rows_per_pass == 0);
    static_assert(warp_m % 16 == 0 && warp_n % 32 == 0 && (Config::chunks == 4 || Config::chunks == 8));

    using Accumulator = typename AccumulatorOf<sizeof(T)>::Type;
    using Accumulators = Accumulator[mmas_m][mmas_n][4];  // A D fragment for each mma tile.
    // A thread hands the epilogue 8 neighbouring columns at a time.
    using Output = Vector<Accumulator, 8>;

    // An XOR swizzle of the chunks within a row, so that the same chunk of 8 neighbouring rows covers all banks.
    static __device__ __forceinline__ int swizzled(int row, int chunk_index) {
        return row * row_bytes + (chunk_index ^ (Config::chunks == 8 ? row & 7 : row >> 1 & 3)) * 16;
    }
};

template <class Config> __device__ __forceinline__ void warp_mma(
    typename Tiling<Config>::Accumulators& acc, const unsigned char* a_rows, const unsigned char* b_rows) {
    using Tile = Tiling<Config>;
    using T = typename Config::T;
    const int lane = threadIdx.x % 32;
    const auto load = [](u32(&fragment)[4], const unsigned char* from) {
        load_matrices(fragment, from);
        if constexpr (is_same<T, float>) {
#pragma unroll
            for (int i = 0; i < 4; ++i) fragment[i] = to_tf32(__uint_as_float(fragment[i]));
        }
    };
#pragma unroll
    for (int chunk = 0; chunk < Config::chunks; chunk += 2) {
        u32 a[Tile::mmas_m][4];
#pragma unroll
        for (int mi = 0; mi < Tile::mmas_m; ++mi)
            load(a[mi], a_rows + mi * 16 * Tile::row_bytes + Tile::swizzled(lane % 16, chunk + lane / 16));
#pragma unroll
        for (int ni = 0; ni < Tile::mmas_n; ni += 2) {
            u32 b[4];
            load(b, b_rows + ni * 8 * Tile::row_bytes + Tile::swizzled(lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2));
            const u32 first[2] = {b[0], b[1]}, second[2] = {b[2], b[3]};
#pragma unroll
            for (int mi = 0; mi < Tile::mmas_m; ++mi) {
                mma<T>(acc[mi][ni], a[mi], first);
                mma<T>(acc[mi][ni + 1], a[mi], second);
            }
        }
    }
}

// Full float32 accuracy. The accumulators keep `mma`'s layout, so that both paths share all the rest.
template <class Config> __device__ __forceinline__ void warp_fma(
    typename Tiling<Config>::Accumulators& acc, const unsigned char* a_rows, const unsigned char* b_rows) {
    using Tile = Tiling<Config>;
    const int lane = threadIdx.x % 32;
    const auto load = [](const unsigned char* from) { return load_vector<4>(reinterpret_cast<const float*>(from)); };
#pragma unroll 2
    for (int chunk = 0; chunk < Config::chunks; ++chunk) {
        Vector<float, 4> a[Tile::mmas_m * 2];
#pragma unroll
        for (int i = 0; i < Tile::mmas_m * 2; ++i)
            a[i] = load(a_rows + i * 8 * Tile::row_bytes + Tile::swizzled(lane / 4, chunk));
#pragma unroll
        for (int j = 0; j < Tile::mmas_n * 2; ++j) {
            const auto b = load(b_rows + j / 2 * 8 * Tile::row_bytes + Tile::swizzled(lane % 4 * 2 + j % 2, chunk));
#pragma unroll
            for (int k = 0; k < 4; ++k) {
#pragma unroll
                for (int i = 0; i < Tile::mmas_m * 2; ++i) {
                    float& sum = acc[i / 2][j / 2][i % 2 * 2 + j % 2];
                    sum = fmaf(a[i][k], b[k], sum);
                }
            }
        }
    }
}

// Adds up a tile's split-K partials. The last block to arrive does it, in a fixed order, so results are deterministic.
template <class Config> __device__ __forceinline__ bool reduce_split_k(
    typename Tiling<Config>::Accumulators& acc, float* partials, u32* arrivals) {
    using Tile = Tiling<Config>;
    using Fragment = Vector<typename Tile::Accumulator, 4>;  // The workspace is typed as floats, whatever it holds.
    constexpr int fragments = Tile::mmas_m * Tile::mmas_n;
    auto* mine = reinterpret_cast<Vector<float, 4>*>(partials) +
                 blockIdx.x * gridDim.y * fragments * Tile::threads + threadIdx.x;
#pragma unroll
    for (int i = 0; i < fragments; ++i) {
        auto& fragment = acc[i / Tile::mmas_n][i % Tile::mmas_n];
        store_vector(mine[(blockIdx.y * fragments + i) * Tile::threads].values,
                     bit_cast<Vector<float, 4>>(Fragment{fragment[0], fragment[1], fragment[2], fragment[3]}));
        fragment[0] = fragment[1] = fragment[2] = fragment[3] = 0;
    }
    if (!arrives_last(arrivals)) return false;
    for (int split = 0; split < (int)gridDim.y; ++split) {
        Fragment partial[fragments];
#pragma unroll
        for (int i = 0; i < fragments; ++i)
            partial[i] = bit_cast<Fragment>(load_coherent(mine + (split * fragments + i) * Tile::threads));
#pragma unroll
        for (int i = 0; i < fragments * 4; ++i)
            acc[i / 4 / Tile::mmas_n][i / 4 % Tile::mmas_n][i % 4] += partial[i / 4][i % 4];
    }
    return true;
}

template <class Config, class Problem>
__device__ __forceinline__ void run_epilogue(const typename Tiling<Config>::Accumulators& acc, const Problem& problem,
                                             const typename Config::Epilogue& epilogue, u32 batch, i64 m0, i64 n0) {
    using Tile = Tiling<Config>;
    constexpr int vectors = Tile::mmas_n / 4;
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int mi = 0; mi < Tile::mmas_m; ++mi) {
        // All the loads for 16 rows come before their stores, so that their latencies overlap.
        typename Config::Epilogue::Operands operands[2 * vectors];
        i64 rows[2 * vectors], columns[2 * vectors];
        bool wanted[2 * vectors];
        const auto m_of = [&](int i) { return m0 + mi * 16 + i / vectors * 8 + lane / 4; };
        const auto n_of = [&](int i) { return n0 + i % vectors * 32 + lane % 4 * 8; };
#pragma unroll
        for (int i = 0; i < 2 * vectors; ++i) {
            const i64 m = m_of(i), n = n_of(i);
            wanted[i] = m < problem.size_m() && n < problem.size_n() &&
                        problem.locate(batch, m, n, rows[i], columns[i]);
            if (wanted[i]) operands[i] = epilogue.load(rows[i], columns[i]);
        }
#pragma unroll
        for (int i = 0; i < 2 * vectors; ++i) {
            typename Tile::Output output;
#pragma unroll
            for (int j = 0; j < 8; ++j) output[j] = acc[mi][i % vectors * 4 + j / 2][i / vectors * 2 + j % 2];
            if (!wanted[i]) continue;
            epilogue.store(rows[i], columns[i], operands[i], finished<Config>(problem, batch, m_of(i), n_of(i), output));
        }
    }
}

// blockIdx.x counts tiles, N first, so that blocks which run together share rows of a. blockIdx.y is the split of K.
template <class Config, class Problem>
__device__ __forceinline__ void gemm(const Problem& problem, const typename Config::Epilogue& epilogue,
                                     float* partials, u32* arrivals) {
    using Tile = Tiling<Config>;
    using T = typename Config::T;
    const u32 tiles_n = ceil_div(problem.size_n(), Config::block_n);
    const u32 tiles_m = ceil_div(problem.size_m(), Config::block_m);
    const u32 batch = Config::is_batched ? blockIdx.x / tiles_n / tiles_m : 0;
    const i64 m0 = i64(blockIdx.x / tiles_n - batch * tiles_m) * Config::block_m;
    const i64 n0 = i64(blockIdx.x % tiles_n) * Config::block_n;

    // Rows past the end read the last one instead, which needs no test in the loop. Their results are dropped.
    const int my_row = threadIdx.x / Config::chunks, my_chunk = threadIdx.x % Config::chunks;
    typename Problem::Row a_rows[Tile::a_passes];
#pragma unroll
    for (int pass = 0; pass < Tile::a_passes; ++pass)
        a_rows[pass] = problem.a_row(batch, min(m0 + my_row + pass * Tile::rows_per_pass, problem.size_m() - 1));
    const T* const b_tile = problem.b_row(batch, n0);
    const int last_column = min(problem.size_n() - n0, (i64)Config::block_n) - 1;

    unsigned char* const shared = dynamic_shared();
    const auto start_loading = [&](int k_block, int stage) {
        const int k = k_block * Tile::block_k + my_chunk * Tile::chunk;
        const bool in_k = k < problem.size_k();
        const int safe_k = in_k ? k : 0;
        unsigned char* to = shared + stage * Tile::stage_bytes + Tile::swizzled(my_row, my_chunk);
#pragma unroll
        for (int pass = 0; pass < Tile::a_passes; ++pass) {
            bool valid = in_k;
            const T* from = problem.a_chunk(a_rows[pass], safe_k, valid);
            copy_async16(to + pass * Tile::rows_per_pass * Tile::row_bytes, from, valid);
        }
#pragma unroll
        for (int pass = 0; pass < Tile::b_passes; ++pass) {
            const int column = min(permuted_n(my_row + pass * Tile::rows_per_pass), last_column);
            copy_async16(to + (Config::block_m + pass * Tile::rows_per_pass) * Tile::row_bytes,
                         b_tile + column * problem.b_stride() + safe_k, in_k);
        }
    };

    const int k_blocks = ceil_div(problem.size_k(), Tile::block_k);
    const int first = Config::split_k ? k_blocks * blockIdx.y / gridDim.y : 0;
    const int end = Config::split_k ? k_blocks * (blockIdx.y + 1) / gridDim.y : k_blocks;
    await_turn();
#pragma unroll
    for (int stage = 0; stage < Config::stages - 1; ++stage) {
        if (first + stage < end) start_loading(first + stage, stage);
        copy_async_commit();
    }

    const int warp = threadIdx.x / 32;
    const int warp_m0 = warp / Config::warps_n * Tile::warp_m;
    const int warp_n0 = warp % Config::warps_n * Tile::warp_n;
    typename Tile::Accumulators acc = {};
    int stage = 0;
#pragma unroll 1
    for (int k_block = first; k_block < end; ++k_block) {
        copy_async_wait<Config::stages - 2>();
        __syncthreads();  // This K block has arrived, and every warp is done with the stage to be refilled.
        const unsigned char* a = shared + stage * Tile::stage_bytes;
        const unsigned char* b = a + (Config::block_m + warp_n0) * Tile::row_bytes;
        if (k_block + Config::stages - 1 < end)
            start_loading(k_block + Config::stages - 1, stage == 0 ? Config::stages - 1 : stage - 1);
        copy_async_commit();
        if constexpr (Config::tensor_cores) {
            warp_mma<Config>(acc, a + warp_m0 * Tile::row_bytes, b);
        } else {
            warp_fma<Config>(acc, a + warp_m0 * Tile::row_bytes, b);
        }
        stage = stage + 1 == Config::stages ? 0 : stage + 1;
    }

    if constexpr (Config::split_k) {
        if (gridDim.y > 1 && !reduce_split_k<Config>(acc, partials, arrivals)) return;
    }
    run_epilogue<Config>(acc, problem, epilogue, batch, m0 + warp_m0, n0 + warp_n0);
}
