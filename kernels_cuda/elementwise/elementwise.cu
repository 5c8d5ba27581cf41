#include "epilogue.cuh"

// An epilogue with no main loop. Each thread makes one vector of the output.
template <class Config> __global__ void __launch_bounds__(Config::threads)
    elementwise(const typename Config::Epilogue epilogue, i64 rows) {
    await_turn();
    constexpr int vec_size = Config::Epilogue::vec_size;
    const i64 vectors = (epilogue.stored_columns() + vec_size - 1) / vec_size;
    i64 row, column;
    if constexpr (Config::tiled) {
        // For a transposition, a block takes 32 rows of 8 vectors and a warp 16 rows of 2. Its loads run down the rows
        // and its stores along them, and both fill whole sectors with no trip through shared memory.
        static_assert(Config::threads == 32 * 8);
        const u32 across = ceil_div(vectors, 8), band = blockIdx.x / across;
        row = i64(band) * 32 + threadIdx.x / 2 % 32;
        column = (i64(blockIdx.x - band * across) * 8 + threadIdx.x / 64 * 2 + threadIdx.x % 2) * vec_size;
        if (row >= rows || column >= vectors * vec_size) return;
    } else {
        const i64 index = (i64)blockIdx.x * Config::threads + threadIdx.x;
        if (index >= rows * vectors) return;
        row = Config::one_row ? 0 : quotient(index, vectors);
        column = (index - row * vectors) * vec_size;
    }
    epilogue.store(row, column, epilogue.load(row, column), Vector<float, vec_size>{});
}
