#include "norm.cuh"
#include "rows.cuh"

// The mean, or 0 if the norm is not `centred`, and the mean square about it.
template <class Config> __device__ __forceinline__ float2 moments(const Row<Config>& row, float count) {
    float mean = 0.0f;
    if constexpr (Config::centred) mean = row.reduce(0.0f, [](float x) { return x; }, Sum()) / count;
    // A second pass, because the mean square less the squared mean cancels when the mean is large.
    return {mean, row.reduce(0.0f, [&](float x) { return (x - mean) * (x - mean); }, Sum()) / count};
}

// Layer norm or RMS norm. The scale and the bias are part of the epilogue.
template <class Config> __global__ void __launch_bounds__(Config::threads)
    layer_norm(const Rows<Config> rows, const typename Config::Epilogue epilogue, i64 epsilon_bits) {
    await_turn();
    const Row<Config> row(rows, epilogue);
    const float2 found = moments(row, rows.columns);
    const float factor = rsqrtf(found.y + bit_cast<float>(u32(epsilon_bits)));
    row.write([&](float x) { return (x - found.x) * factor; });
}

// The same, for a GEMM that has the rest of the norm in its weights (see gemm/normed.py).
template <class Config> __global__ void __launch_bounds__(Config::threads)
    row_factors(const Rows<Config> rows, const typename Config::Epilogue epilogue, float* factors) {
    await_turn();
    const Row<Config> row(rows, epilogue);
    const float2 found = moments(row, rows.columns);
    const float factor = folded_factor<Config>(found.x, found.y);
    if (row.start == 0 && row.index < rows.count) factors[row.index] = factor;
    if constexpr (Config::stores_normed) row.write([&](float x) { return (x - found.x) * factor; });
}

// Scales a row to length 1, in the norm of power 1 or 2. A row of zeros stays as it is.
template <class Config> __global__ void __launch_bounds__(Config::threads)
    lp_norm(const Rows<Config> rows, const typename Config::Epilogue epilogue) {
    await_turn();
    const Row<Config> row(rows, epilogue);
    const float total = row.reduce(0.0f, [](float x) { return Config::squares ? x * x : fabsf(x); }, Sum());
    const float length = total == 0 ? 1.0f : Config::squares ? sqrtf(total) : total;
    row.write([&](float x) { return x / length; });
}
