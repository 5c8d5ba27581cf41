#include "rows.cuh"

template <class Config> __global__ void __launch_bounds__(Config::threads)
    softmax(const Rows<Config> rows, const typename Config::Epilogue epilogue) {
    await_turn();
    const Row<Config> row(rows, epilogue);
    // A mask of float32's minimum overflows to -inf in 16 bits. Reading it as that minimum again keeps a row
    // that is all masked finite, as it is in float32.
    constexpr bool restores_masks = is_float16<typename Config::T> && !Config::logarithm;
    const auto score = [](float x) { return restores_masks ? max_or_nan(x, -3.402823466e38f) : x; };
    const float row_max = row.reduce(-infinity(), score, Maximum());
    // Subtracting before scaling is exact near the maximum, however large the scores are.
    const auto weight = [&](float x) { return fast_exp2((score(x) - row_max) * 1.4426950408889634f); };
    if constexpr (Config::logarithm) {
        // A maximum's term is 1. Summed apart from it, small terms are not rounded away.
        const float maxima = row.reduce(0.0f, [&](float x) { return float(x - row_max == 0); }, Sum());
        const float rest = row.reduce(0.0f, [&](float x) { return x - row_max == 0 ? 0.0f : weight(x); }, Sum());
        const float log_total = log1pf(rest + (maxima - 1));
        row.write([&](float x) { return x - row_max - log_total; });
    } else {
        const float reciprocal = 1.0f / row.reduce(0.0f, weight, Sum());
        row.write([&](float x) { return weight(x) * reciprocal; });
    }
}
