#include "rows.cuh"

// Layer norm, or RMS norm if not `centred`. The scale and the bias are part of the epilogue.
template <class Config> __global__ void __launch_bounds__(Config::threads)
    layer_norm(const Rows<Config> rows, const typename Config::Epilogue epilogue) {
    await_turn();
    const Row<Config> row(rows, epilogue);
    const float count = float(rows.columns);
    float mean = 0.0f;
    if constexpr (Config::centred) mean = row.reduce(0.0f, [](float x) { return x; }, Sum()) / count;
    // A second pass, because the mean square less the squared mean cancels when the mean is large.
    const float variance = row.reduce(0.0f, [&](float x) { return (x - mean) * (x - mean); }, Sum()) / count;
    const float factor = rsqrtf(variance + Config::epsilon);
    row.write([&](float x) { return (x - mean) * factor; });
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
