#include "gemm.cuh"

// A convolution as a product, with no unfolded copy of the image: a row of a is an output pixel's window, and the
// depth runs over the window's rows, columns and channels. Each group of channels is one batch.
//
// A transposed convolution is a plain one whose columns hold each of the pixels that one input position spreads to.
template <class Config> struct Windows {
    using T = typename Config::T;
    struct Row {
        int pixel, y, x;  // Of the window's corner, which may lie in the padding.
        int channel;
    };
    const T* image;
    const T* weights;
    i64 row_count, height, width, positions_down, positions_across, pad_top, pad_left;
    i64 out_height, out_width, crop_top, crop_left;  // For a transposed convolution.

    static constexpr int phases = Config::phases_down * Config::phases_across;

    __device__ __forceinline__ i64 rows() const { return row_count; }
    __device__ __forceinline__ static constexpr i64 columns() { return phases * Config::filters; }
    __device__ __forceinline__ static constexpr int depth() {
        return Config::kernel_height * Config::kernel_width * Config::channels;
    }
    __device__ __forceinline__ static constexpr i64 b_stride() { return depth(); }

    struct Position {
        int image, y, x;
    };
    __device__ __forceinline__ Position position(u32 m) const {
        const u32 line = m / u32(positions_across), index = line / u32(positions_down);
        return {int(index), int(line - index * u32(positions_down)), int(m - line * u32(positions_across))};
    }

    __device__ __forceinline__ Row a_row(u32 group, i64 m) const {
        const Position at = position(m);
        const int y = at.y * Config::stride_down - int(pad_top), x = at.x * Config::stride_across - int(pad_left);
        return {(at.image * int(height) + y) * int(width) + x, y, x, int(group) * Config::channels};
    }

    __device__ __forceinline__ const T* a_chunk(const Row& row, u32 k, bool& valid) const {
        const int tap = k / Config::channels, channel = k % Config::channels;
        const int down = tap / Config::kernel_width * Config::dilation_down;
        const int across = tap % Config::kernel_width * Config::dilation_across;
        const bool is_inside = u32(row.y + down) < u32(height) && u32(row.x + across) < u32(width);
        // Where the level that stands for zero is not 0, a chunk of it follows the weights.
        if (Config::zeros_at >= 0 && !is_inside) return weights + Config::zeros_at;
        valid = valid && is_inside;
        const int pixel = valid ? row.pixel + down * int(width) + across : 0;
        return image + i64(pixel) * Config::pixel_stride + (row.channel + channel);
    }

    __device__ __forceinline__ const T* b_row(u32 group, i64 n) const {
        return weights + (group * columns() + n) * depth();
    }

    __device__ __forceinline__ bool locate(u32 group, i64 m, i64 n, i64& row, i64& column) const {
        column = group * Config::filters + u32(n) % Config::filters;
        if constexpr (!Config::is_transposed) {
            row = m;
            return true;
        }
        const Position at = position(m);
        const int phase = u32(n) / Config::filters;
        const int y = at.y * Config::phases_down + phase / Config::phases_across - int(crop_top);
        const int x = at.x * Config::phases_across + phase % Config::phases_across - int(crop_left);
        row = (at.image * out_height + y) * out_width + x;
        return u32(y) < u32(out_height) && u32(x) < u32(out_width);
    }
};

template <class Config> __global__ void __launch_bounds__(Tiling<Config>::threads, Config::resident_blocks)
    convolution(const Windows<Config> problem, const typename Config::Writer writer, float* partials, u32* arrivals) {
    run_product<Config>(problem, writer, partials, arrivals);
}
