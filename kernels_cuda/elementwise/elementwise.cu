#include "epilogue.cuh"

// An epilogue with no main loop. Each thread makes one vector of the output.
template <class Config> __global__ void __launch_bounds__(Config::threads)
    elementwise(const typename Config::Epilogue epilogue, i64 rows) {
    await_turn();
    constexpr int vec_size = Config::Epilogue::vec_size;
    const i64 vectors = (epilogue.stored_columns() + vec_size - 1) / vec_size;
    const i64 index = (i64)blockIdx.x * Config::threads + threadIdx.x;
    if (index >= rows * vectors) return;
    const i64 row = Config::one_row ? 0 : quotient(index, vectors);
    const i64 column = (index - row * vectors) * vec_size;
    epilogue.store(row, column, epilogue.load(row, column), Vector<float, vec_size>{});
}
