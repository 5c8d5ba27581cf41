// The main loop of matrix products and convolutions: out[m][n] = sum over k of a[m][k] * b[n][k].
//
// A `Problem` says where the rows of a and b lie and where results go. Rows move in chunks of 16 bytes, so each
// starts on a multiple of 16 bytes, and the depth is a whole number of chunks.
// With `Config::staged_b`, b is instead a series of stages that lie as they will in shared memory (see staging.py).
#pragma once
#include "warpgroup.cuh"
#include "epilogue.cuh"

// Bytes are summed exactly. Those of b are always signed, whatever T is.
template <int OperandBytes> struct TotalOf { using Type = float; };
template <> struct TotalOf<1> { using Type = int; };

template <class Config> struct Tiling {
    using T = typename Config::T;
    static constexpr int chunk = 16 / sizeof(T);
    static constexpr int depth = Config::chunks * chunk;
    static constexpr int threads = 32 * Config::warps_down * Config::warps_across;
    static constexpr int rows_per_pass = threads / Config::chunks;
    static constexpr int a_passes = Config::tile_rows / rows_per_pass;
    static constexpr int b_passes = Config::tile_columns / rows_per_pass;
    static constexpr int warp_rows = Config::tile_rows / Config::warps_down;
    static constexpr int warp_columns = Config::tile_columns / Config::warps_across;
    static constexpr int slabs = warp_rows / 16;     // Of 16 rows.
    static constexpr int strips = warp_columns / 8;  // Of 8 columns.
    static constexpr int row_bytes = Config::chunks * 16;
    static constexpr int stage_bytes = (Config::tile_rows + Config::tile_columns) * row_bytes;
    static_assert(Config::tile_rows % rows_per_pass == 0 && Config::tile_columns % rows_per_pass == 0);
    static_assert(warp_rows % 16 == 0 && warp_columns % 32 == 0 && (Config::chunks == 4 || Config::chunks == 8));
    static_assert(!Config::warpgroups || (slabs == 1 && Config::warps_across == 1 && Config::chunks == 8));

    using Total = typename TotalOf<sizeof(T)>::Type;
    using Sums = Total[slabs][strips][4];  // Each as `mma` lays it out.
    // A thread's results come in runs of 8 columns, which is what a writer stores at once.
    using Run = Vector<Total, 8>;

    // Chunks are shuffled within their row, so that one chunk of 8 neighbouring rows covers all banks.
    static __device__ __forceinline__ int place(int row, int chunk_index) {
        return row * row_bytes + (chunk_index ^ (Config::chunks == 8 ? row & 7 : row >> 1 & 3)) * 16;
    }

    // `mma` gives a thread two columns of each strip. With b's rows in this order, four strips give it a run.
    static __device__ __forceinline__ int column_at(int position) {
        return (position & ~31) + (position & 6) * 4 + (position >> 3 & 3) * 2 + (position & 1);
    }
};

template <class Config> __device__ __forceinline__ void multiply_on_tensor_cores(typename Tiling<Config>::Sums& sums,
                                                                                 const unsigned char* a_rows,
                                                                                 const unsigned char* b_rows) {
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
        u32 a[Tile::slabs][4];
#pragma unroll
        for (int slab = 0; slab < Tile::slabs; ++slab)
            load(a[slab], a_rows + slab * 16 * Tile::row_bytes + Tile::place(lane % 16, chunk + lane / 16));
#pragma unroll
        for (int strip = 0; strip < Tile::strips; strip += 2) {
            u32 b[4];
            load(b, b_rows + strip * 8 * Tile::row_bytes + Tile::place(lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2));
            const u32 left[2] = {b[0], b[1]}, right[2] = {b[2], b[3]};
#pragma unroll
            for (int slab = 0; slab < Tile::slabs; ++slab) {
                mma<T>(sums[slab][strip], a[slab], left);
                mma<T>(sums[slab][strip + 1], a[slab], right);
            }
        }
    }
}

// Full float32 accuracy. The sums keep the layout of `mma`, so that both forms share all the rest.
template <class Config> __device__ __forceinline__ void multiply_with_fma(typename Tiling<Config>::Sums& sums,
                                                                          const unsigned char* a_rows,
                                                                          const unsigned char* b_rows) {
    using Tile = Tiling<Config>;
    const int lane = threadIdx.x % 32;
    const auto load = [](const unsigned char* from) { return load_vector<4>(reinterpret_cast<const float*>(from)); };
#pragma unroll 2
    for (int chunk = 0; chunk < Config::chunks; ++chunk) {
        Vector<float, 4> a[Tile::slabs * 2];
#pragma unroll
        for (int i = 0; i < Tile::slabs * 2; ++i)
            a[i] = load(a_rows + i * 8 * Tile::row_bytes + Tile::place(lane / 4, chunk));
#pragma unroll
        for (int j = 0; j < Tile::strips * 2; ++j) {
            const auto b = load(b_rows + j / 2 * 8 * Tile::row_bytes + Tile::place(lane % 4 * 2 + j % 2, chunk));
#pragma unroll
            for (int k = 0; k < 4; ++k) {
#pragma unroll
                for (int i = 0; i < Tile::slabs * 2; ++i) {
                    float& sum = sums[i / 2][j / 2][i % 2 * 2 + j % 2];
                    sum = fmaf(a[i][k], b[k], sum);
                }
            }
        }
    }
}

// Adds up the blocks that share a tile's depth. The last to arrive does it, in a fixed order, so that results repeat.
template <class Config>
__device__ __forceinline__ bool gather_splits(typename Tiling<Config>::Sums& sums, float* partials, u32* arrivals) {
    using Tile = Tiling<Config>;
    using Quad = Vector<typename Tile::Total, 4>;  // In memory it passes for floats.
    constexpr int quads = Tile::slabs * Tile::strips;
    auto* mine =
        reinterpret_cast<Vector<float, 4>*>(partials) + blockIdx.x * gridDim.y * quads * Tile::threads + threadIdx.x;
#pragma unroll
    for (int i = 0; i < quads; ++i) {
        auto& quad = sums[i / Tile::strips][i % Tile::strips];
        store_vector(mine[(blockIdx.y * quads + i) * Tile::threads].values,
                     bit_cast<Vector<float, 4>>(Quad{quad[0], quad[1], quad[2], quad[3]}));
        quad[0] = quad[1] = quad[2] = quad[3] = 0;
    }
    __threadfence();
    __syncthreads();
    // The counter wraps to 0, ready for the next launch.
    const bool is_last = threadIdx.x == 0 && atomicInc(arrivals + blockIdx.x, gridDim.y - 1) == gridDim.y - 1;
    if (is_last) __threadfence();
    if (!__syncthreads_or(is_last)) return false;
    for (int split = 0; split < (int)gridDim.y; ++split) {
        Quad parts[quads];
#pragma unroll
        for (int i = 0; i < quads; ++i) parts[i] = bit_cast<Quad>(load_coherent(mine + (split * quads + i) * Tile::threads));
#pragma unroll
        for (int i = 0; i < quads * 4; ++i)
            sums[i / 4 / Tile::strips][i / 4 % Tile::strips][i % 4] += parts[i / 4][i % 4];
    }
    return true;
}

template <class Config, class Problem>
__device__ __forceinline__ void write_results(const typename Tiling<Config>::Sums& sums, const Problem& problem,
                                              const typename Config::Writer& writer, u32 batch, i64 top, i64 left) {
    using Tile = Tiling<Config>;
    // A piece is 16 rows of a warp's width. A warpgroup's is one run wide, or its operands would spill.
    constexpr int pieces_across = Config::warpgroups ? Tile::strips / 4 : 1, runs = Tile::strips / 4 / pieces_across;
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int piece = 0; piece < Tile::slabs * pieces_across; ++piece) {
        const int slab = piece / pieces_across, first = piece % pieces_across * runs;
        // All of a piece's loads come before its stores, so that their latencies overlap.
        typename Config::Writer::Operands operands[2 * runs];
        i64 rows[2 * runs], columns[2 * runs];
        bool wanted[2 * runs];
#pragma unroll
        for (int i = 0; i < 2 * runs; ++i) {
            const i64 m = top + slab * 16 + i / runs * 8 + lane / 4, n = left + (first + i % runs) * 32 + lane % 4 * 8;
            wanted[i] = m < problem.rows() && n < problem.columns() && problem.locate(batch, m, n, rows[i], columns[i]);
            if (wanted[i]) operands[i] = writer.load(rows[i], columns[i]);
        }
#pragma unroll
        for (int i = 0; i < 2 * runs; ++i) {
            typename Tile::Run run;
#pragma unroll
            for (int j = 0; j < 8; ++j) run[j] = sums[slab][(first + i % runs) * 4 + j / 2][i / runs * 2 + j % 2];
            if (wanted[i]) writer.store(rows[i], columns[i], operands[i], run);
        }
    }
}

// The two ways in which a tile's rows of b reach a stage. With this one, every thread copies chunks.
template <class Config, class Problem, bool Staged = Config::staged_b> struct RowsOfB {
    using Tile = Tiling<Config>;
    const Problem& problem;
    const typename Config::T* tile;
    int last_column;

    __device__ __forceinline__ RowsOfB(const Problem& problem, u32 batch, i64 left)
        : problem(problem),
          tile(problem.b_row(batch, left)),
          last_column(min(problem.columns() - left, (i64)Config::tile_columns) - 1) {}

    __device__ __forceinline__ void start(unsigned char* rows, int step, int) const {
        const int my_row = threadIdx.x / Config::chunks, my_chunk = threadIdx.x % Config::chunks;
        const int k = step * Tile::depth + my_chunk * Tile::chunk;
        const bool in_depth = k < problem.depth();
#pragma unroll
        for (int pass = 0; pass < Tile::b_passes; ++pass) {
            const int column = min(Tile::column_at(my_row + pass * Tile::rows_per_pass), last_column);
            copy_async16(rows + Tile::place(my_row, my_chunk) + pass * Tile::rows_per_pass * Tile::row_bytes,
                         tile + column * problem.b_stride() + (in_depth ? k : 0), in_depth);
        }
    }

    __device__ __forceinline__ void await(int) {}  // They are in one group with a's.
};

// Here the first thread starts one bulk copy.
template <class Config, class Problem> struct RowsOfB<Config, Problem, true> {
    using Tile = Tiling<Config>;
    const unsigned char* tile;
    i64 step_bytes;
    u32 tile_bytes;  // The last tile across may be narrower. The results of its other columns are dropped.
    u32 parity = 0;
    u64* arrivals;

    __device__ __forceinline__ RowsOfB(const Problem& problem, u32 batch, i64 left) {
        __shared__ u64 arrivals_by_stage[Config::stages];
        const i64 columns = ceil_div(problem.columns(), 32) * 32, steps = ceil_div(problem.depth(), Tile::depth);
        step_bytes = columns * Tile::row_bytes;
        tile = reinterpret_cast<const unsigned char*>(problem.b_row(0, 0)) + batch * steps * step_bytes + left * Tile::row_bytes;
        tile_bytes = min(columns - left, (i64)Config::tile_columns) * Tile::row_bytes;
        arrivals = arrivals_by_stage;
        if (threadIdx.x == 0) {
            for (int stage = 0; stage < Config::stages; ++stage) reset_arrivals(arrivals + stage);
            publish_shared();
        }
    }

    __device__ __forceinline__ void start(unsigned char* rows, int step, int stage) const {
        if (threadIdx.x == 0) copy_bulk(rows, tile + step * step_bytes, tile_bytes, arrivals + stage);
    }

    // For each stage in turn, and after a barrier.
    __device__ __forceinline__ void await(int stage) {
        await_bulk(arrivals + stage, parity);
        parity ^= stage + 1 == Config::stages;
    }
};

// blockIdx.x counts tiles, columns first, so that blocks which run together share rows of a. blockIdx.y splits the
// depth.
template <class Config, class Problem>
__device__ __forceinline__ void run_product(const Problem& problem, const typename Config::Writer& writer,
                                            float* partials, u32* arrivals) {
    using Tile = Tiling<Config>;
    using T = typename Config::T;
    const u32 tiles_across = ceil_div(problem.columns(), Config::tile_columns);
    const u32 tiles_down = ceil_div(problem.rows(), Config::tile_rows);
    const u32 batch = Config::is_batched ? blockIdx.x / tiles_across / tiles_down : 0;
    const i64 top = i64(blockIdx.x / tiles_across - batch * tiles_down) * Config::tile_rows;
    const i64 left = i64(blockIdx.x % tiles_across) * Config::tile_columns;

    // Rows past the end read the last one instead, which needs no test in the loop. Their results are dropped.
    const int my_row = threadIdx.x / Config::chunks, my_chunk = threadIdx.x % Config::chunks;
    typename Problem::Row a_rows[Tile::a_passes];
#pragma unroll
    for (int pass = 0; pass < Tile::a_passes; ++pass)
        a_rows[pass] = problem.a_row(batch, min(top + my_row + pass * Tile::rows_per_pass, problem.rows() - 1));
    RowsOfB<Config, Problem> b_rows(problem, batch, left);

    unsigned char* const shared = Config::warpgroups ? swizzled_shared() : dynamic_shared();
    const auto start_loading = [&](int step, int stage) {
        const int k = step * Tile::depth + my_chunk * Tile::chunk;
        const bool in_depth = k < problem.depth();
        const int safe_k = in_depth ? k : 0;
        unsigned char* to = shared + stage * Tile::stage_bytes + Tile::place(my_row, my_chunk);
#pragma unroll
        for (int pass = 0; pass < Tile::a_passes; ++pass) {
            bool valid = in_depth;
            const T* from = problem.a_chunk(a_rows[pass], safe_k, valid);
            copy_async16(to + pass * Tile::rows_per_pass * Tile::row_bytes, from, valid);
        }
        b_rows.start(shared + stage * Tile::stage_bytes + Config::tile_rows * Tile::row_bytes, step, stage);
    };

    const int all_steps = ceil_div(problem.depth(), Tile::depth);
    const int first = Config::may_split ? all_steps * blockIdx.y / gridDim.y : 0;
    const int end = Config::may_split ? all_steps * (blockIdx.y + 1) / gridDim.y : all_steps;
#pragma unroll
    for (int stage = 0; stage < Config::stages - 1; ++stage) {
        if (first + stage < end) start_loading(first + stage, stage);
        copy_async_commit();
    }

    const int warp = threadIdx.x / 32;
    const int warp_top = warp / Config::warps_across * Tile::warp_rows;
    const int warp_left = warp % Config::warps_across * Tile::warp_columns;
    typename Tile::Sums sums = {};
    int stage = 0;
#pragma unroll 1
    for (int step = first; step < end; ++step) {
        copy_async_wait<Config::stages - 2>();
        if constexpr (Config::warpgroups) publish_shared();
        __syncthreads();  // This step's rows have arrived, and every warp is done with the stage to be refilled.
        const unsigned char* a = shared + stage * Tile::stage_bytes;
        const unsigned char* b = a + (Config::tile_rows + warp_left) * Tile::row_bytes;
        if constexpr (Config::warpgroups) {  // The tensor cores work while the threads find the next addresses.
            b_rows.await(stage);
            start_multiplying<T>(sums[0], a + warp / 4 * 64 * Tile::row_bytes, b);
        }
        if (step + Config::stages - 1 < end)
            start_loading(step + Config::stages - 1, stage == 0 ? Config::stages - 1 : stage - 1);
        copy_async_commit();
        if constexpr (Config::warpgroups) {
            warpgroup_wait(sums[0]);
        } else {
            b_rows.await(stage);
            if constexpr (Config::tensor_cores) {
                multiply_on_tensor_cores<Config>(sums, a + warp_top * Tile::row_bytes, b);
            } else {
                multiply_with_fma<Config>(sums, a + warp_top * Tile::row_bytes, b);
            }
        }
        stage = stage + 1 == Config::stages ? 0 : stage + 1;
    }

    if constexpr (Config::may_split) {
        if (gridDim.y > 1 && !gather_splits<Config>(sums, partials, arrivals)) return;
    }
    write_results<Config>(sums, problem, writer, batch, top + warp_top, left + warp_left);
}
