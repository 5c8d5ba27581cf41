#include "image.cuh"

struct Padding {
    i64 before, after;
};

// How many of a window's taps an average divides by. What ceil_mode adds beyond the padding never counts.
template <bool CountsPadding, int Taps, int Dilation>
__device__ __forceinline__ int counted_taps(int first, int size, Padding padding) {
    const int low = CountsPadding ? -int(padding.before) : 0, high = size + (CountsPadding ? int(padding.after) : 0);
    const int skipped = ceil_div(max(low - first, 0), Dilation);
    return max(min(ceil_div(max(high - first, 0), Dilation), Taps) - skipped, 0);
}

template <class Config>
__global__ void __launch_bounds__(Config::threads)
    pool(const Image<Config> image, const typename Config::Writer writer, Padding y_padding, Padding x_padding) {
    using T = typename Config::T;
    constexpr int lanes = Config::Writer::lanes, taps_y = Config::taps_y, taps_x = Config::taps_x;
    constexpr int unrolled_x = taps_x <= 8 ? taps_x : 4, unrolled_y = taps_x * taps_y <= 16 ? taps_y : 1;
    const i64 index = thread_in_grid<Config::threads>();
    if (index >= image.out_runs) return;
    const auto at = image.locate(index);
    const auto operands = writer.load(at.row, at.column);
    const int top = at.y * Config::stride_y - int(y_padding.before),
              left = at.x * Config::stride_x - int(x_padding.before);

    Vector<float, lanes> results;
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) results[lane] = Config::largest ? -infinity() : 0.0f;
    const Vector<T, lanes> neutral = convert_vector<T>(results);
#pragma unroll unrolled_y
    for (int i = 0; i < taps_y; ++i) {
#pragma unroll unrolled_x
        for (int j = 0; j < taps_x; ++j) {
            const int y = top + i * Config::dilation_y, x = left + j * Config::dilation_x;
            // Only the load is conditional, so that the taps' loads overlap.
            Vector<T, lanes> pixel = neutral;
            if (u32(y) < u32(image.height) && u32(x) < u32(image.width)) pixel = image.read(at, y, x);
            const auto values = convert_vector<float>(pixel);
#pragma unroll
            for (int lane = 0; lane < lanes; ++lane) {
                results[lane] =
                    Config::largest ? max_or_nan(results[lane], values[lane]) : results[lane] + values[lane];
            }
        }
    }
    if constexpr (!Config::largest) {
        const int count =
            counted_taps<Config::counts_padding, taps_y, Config::dilation_y>(top, image.height, y_padding) *
            counted_taps<Config::counts_padding, taps_x, Config::dilation_x>(left, image.width, x_padding);
        const float share = 1.0f / max(count, 1);
#pragma unroll
        for (int lane = 0; lane < lanes; ++lane) results[lane] *= share;
    }
    writer.store(at.row, at.column, operands, results);
}
