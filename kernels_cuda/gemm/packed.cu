// Weights of 2, 4 or 8 bits, with a scale and perhaps a zero point for each block of a row. They are widened in
// registers, a run of 8 at a time.
#include "epilogue.cuh"

template <class Config> struct PackedWeights {
    const unsigned char* bytes;
    const typename Config::Scale* scales;
    const typename Config::Zero* zeros;
    i64 columns, runs, blocks;  // A column has that many runs that count, in that many blocks.

    __device__ __forceinline__ Vector<float, 8> widened(i64 column, int run) const {
        constexpr int bits = Config::bits, runs_per_block = Config::block / 8;
        using Word = typename WordOf<bits == 8 ? 4 : bits>::Type;
        constexpr int words = bits / sizeof(Word), per_word = 8 / words;
        const auto fields =
            load_vector<words>(reinterpret_cast<const Word*>(bytes) + (column * blocks * runs_per_block + run) * words);
        const i64 block = column * blocks + run / runs_per_block;
        const float scale = convert<float>(scales[block]);
        const float zero = Config::has_zeros ? convert<float>(zeros[block]) : float(1 << (bits - 1));
        Vector<float, 8> weights;
#pragma unroll
        for (int e = 0; e < 8; ++e) {
            const u32 field = u32(fields[e / per_word]) >> e % per_word * bits & (1u << bits) - 1;
            // As the low bits of 2^23, which is quicker than a conversion.
            weights[e] = (__uint_as_float(0x4b000000u | field) - 8388608.0f - zero) * scale;
        }
        return weights;
    }
};

// For a few rows, whose time is that of reading the weights. A warp takes some columns, and its lanes split K.
template <class Config> __global__ void __launch_bounds__(Config::threads)
    packed_matmul(const PackedWeights<Config> weights, const typename Config::T* a, i64 rows,
                  const typename Config::Epilogue epilogue) {
    await_turn();
    constexpr int columns = Config::columns_per_warp, tile_rows = Config::rows;
    const int lane = threadIdx.x % 32, runs = weights.runs;
    const i64 first_column = (i64(blockIdx.x) * Config::threads + threadIdx.x) / 32 * columns;
    const i64 first_row = i64(blockIdx.y) * tile_rows;
    if (first_column >= weights.columns) return;
    float sums[tile_rows][columns] = {};
#pragma unroll(4 / columns)
    for (int run = lane; run < runs; run += 32) {
        Vector<float, 8> w[columns];
#pragma unroll
        for (int j = 0; j < columns; ++j) w[j] = weights.widened(min(first_column + j, weights.columns - 1), run);
#pragma unroll
        for (int i = 0; i < tile_rows; ++i) {
            if (i > 0 && first_row + i >= rows) break;
            const auto x = convert_vector<float>(load_vector<8>(a + ((first_row + i) * runs + run) * 8));
#pragma unroll
            for (int e = 0; e < 8 * columns; ++e) sums[i][e / 8] = fmaf(x[e % 8], w[e / 8][e % 8], sums[i][e / 8]);
        }
    }
    Vector<float, 1> mine = {};
#pragma unroll
    for (int i = 0; i < tile_rows; ++i) {
        if (i > 0 && first_row + i >= rows) break;
#pragma unroll
        for (int j = 0; j < columns; ++j) {
            const float total = warp_reduce(sums[i][j], Sum{});
            if (lane == i * columns + j) mine[0] = total;
        }
    }
    const i64 row = first_row + lane / columns, column = first_column + lane % columns;
    if (lane < tile_rows * columns && row < rows && column < weights.columns)
        epilogue.store(row, column, epilogue.load(row, column), mine);
}

// For many rows, which a GEMM then multiplies with the result. A row's padding is zero.
template <class Config> __global__ void __launch_bounds__(Config::threads)
    unpack_weights(const PackedWeights<Config> weights, typename Config::T* out, i64 depth) {
    await_turn();
    const i64 index = i64(blockIdx.x) * Config::threads + threadIdx.x, column = quotient(index, weights.runs);
    if (column >= weights.columns) return;
    const int run = index - column * weights.runs;
    auto widened = weights.widened(column, run);
#pragma unroll
    for (int e = 0; e < 8; ++e) widened[e] = run * 8 + e < depth ? widened[e] : 0.0f;
    store_global_vector(out + index * 8, convert_vector<typename Config::T>(widened));
}

// An embedding, whose rows are the columns here. An index that is out of range gives zeros.
template <class Config> __global__ void __launch_bounds__(Config::threads)
    packed_gather(const PackedWeights<Config> weights, const typename Config::Index* indices, i64 count,
                  typename Config::Scale* out, i64 depth) {
    await_turn();
    const i64 index = i64(blockIdx.x) * Config::threads + threadIdx.x, row = quotient(index, weights.runs);
    if (row >= count) return;
    const int run = index - row * weights.runs;
    const i64 given = indices[row], column = given < 0 ? given + weights.columns : given;
    const auto widened = u64(column) < u64(weights.columns) ? weights.widened(column, run) : Vector<float, 8>{};
    store_strided<8, false>(out + row * depth + run * 8, 1, depth - run * 8,
                            convert_vector<typename Config::Scale>(widened));
}
