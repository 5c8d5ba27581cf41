#include "rows.cuh"

// Layer norm, or RMS norm if not `centred`. The scale and the bias are part of the writer.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    layer_norm(const Rows<Config> rows, const typename Config::Writer writer) {
    const Row<Config> row(rows, writer);
    const float count = float(rows.columns);
    float mean = 0.0f;
    if constexpr (Config::centred) mean = row.reduce(0.0f, [](float x) { return x; }, Sum()) / count;
    // A second pass, because the mean square less the squared mean cancels when the mean is large.
    const float variance = row.reduce(0.0f, [&](float x) { return (x - mean) * (x - mean); }, Sum()) / count;
    const float factor = rsqrtf(variance + Config::epsilon);
    row.write([&](float x) { return (x - mean) * factor; });
}
