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

template <class Config> __global__ void __launch_bounds__(Config::threads)
    pool(const Image<Config> image, const typename Config::Epilogue epilogue, Padding y_padding, Padding x_padding) {
    await_turn();
    using T = typename Config::T;
    constexpr int vec_size = Config::Epilogue::vec_size, kernel_h = Config::kernel_h, kernel_w = Config::kernel_w;
    constexpr int unrolled_x = kernel_w <= 8 ? kernel_w : 4, unrolled_y = kernel_w * kernel_h <= 16 ? kernel_h : 1;
    const i64 index = thread_in_grid<Config::threads>();
    if (index >= image.out_vectors) return;
    const auto at = image.locate(index);
    const auto operands = epilogue.load(at.row, at.column);
    const int top = at.y * Config::stride_h - int(y_padding.before),
              left = at.x * Config::stride_w - int(x_padding.before);

    Vector<float, vec_size> results;
#pragma unroll
    for (int e = 0; e < vec_size; ++e) results[e] = Config::largest ? -infinity() : 0.0f;
    const Vector<T, vec_size> neutral = convert_vector<T>(results);
#pragma unroll unrolled_y
    for (int i = 0; i < kernel_h; ++i) {
#pragma unroll unrolled_x
        for (int j = 0; j < kernel_w; ++j) {
            const int y = top + i * Config::dilation_h, x = left + j * Config::dilation_w;
            // Only the load is conditional, so that the taps' loads overlap.
            Vector<T, vec_size> pixel = neutral;
            if (u32(y) < u32(image.height) && u32(x) < u32(image.width)) pixel = image.read(at, y, x);
            const auto values = convert_vector<float>(pixel);
#pragma unroll
            for (int e = 0; e < vec_size; ++e) {
                results[e] = Config::largest ? max_or_nan(results[e], values[e]) : results[e] + values[e];
            }
        }
    }
    if constexpr (!Config::largest) {
        const int count =
            counted_taps<Config::counts_padding, kernel_h, Config::dilation_h>(top, image.height, y_padding) *
            counted_taps<Config::counts_padding, kernel_w, Config::dilation_w>(left, image.width, x_padding);
        const float share = 1.0f / max(count, 1);
#pragma unroll
        for (int e = 0; e < vec_size; ++e) results[e] *= share;
    }
    epilogue.store(at.row, at.column, operands, results);
}
