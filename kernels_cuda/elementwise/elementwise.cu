#include "epilogue.cuh"

// One thread for each run of Writer::lanes neighbouring output elements.
template <class Config> __global__ void __launch_bounds__(Config::threads)
    elementwise(const typename Config::Writer writer, i64 rows) {
    constexpr int lanes = Config::Writer::lanes;
    const i64 runs = (writer.stored_columns() + lanes - 1) / lanes;
    const i64 index = (i64)blockIdx.x * Config::threads + threadIdx.x;
    if (index >= rows * runs) return;
    const i64 row = Config::one_row ? 0 : quotient(index, runs);
    const i64 column = (index - row * runs) * lanes;
    writer.store(row, column, writer.load(row, column), Vector<float, lanes>{});
}
