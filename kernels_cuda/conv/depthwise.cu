#include "epilogue.cuh"

// Whether any of a thread's windows covers this column, counted from the first window's left edge.
template <class Config> __device__ constexpr bool is_covered(int column) {
    for (int pixel = 0; pixel < Config::pixels; ++pixel) {
        const int offset = column - pixel * Config::stride_across;
        if (offset >= 0 && offset % Config::dilation_across == 0 &&
            offset / Config::dilation_across < Config::kernel_width)
            return true;
    }
    return false;
}

// A thread takes one run of channels for a few neighbouring output pixels, whose windows share their loads.
// The weights are [kernel height, kernel width, padded channels].
template <class Config> __global__ void __launch_bounds__(Config::threads)
    depthwise(const typename Config::T* __restrict__ image, const typename Config::T* __restrict__ weights, i64 lines,
              i64 height, i64 width, i64 out_height, i64 out_width, i64 pad_top, i64 pad_left,
              const typename Config::Writer writer) {
    using T = typename Config::T;
    constexpr int lanes = Config::Writer::lanes, pixels = Config::pixels;
    constexpr int runs = ceil_div(Config::channels, lanes);
    constexpr int reach =
        (pixels - 1) * Config::stride_across + (Config::kernel_width - 1) * Config::dilation_across + 1;

    const u64 index = (u64)blockIdx.x * Config::threads + threadIdx.x;
    const int channel = index % runs * lanes;
    const u32 segment = index / runs, segments = ceil_div(u32(out_width), pixels);
    const u32 line = segment / segments;
    if (line >= lines) return;
    const int out_x = (segment - line * segments) * pixels;
    const u32 picture = line / u32(out_height);
    const int top = int(line - picture * u32(out_height)) * Config::stride_down - int(pad_top);
    const int left = out_x * Config::stride_across - int(pad_left);

    Vector<float, lanes> sums[pixels] = {};
#pragma unroll(Config::kernel_height <= 3 ? 3 : 1)
    for (int tap_y = 0; tap_y < Config::kernel_height; ++tap_y) {
        const int y = top + tap_y * Config::dilation_down;
        const bool in_image = u32(y) < u32(height);
        const T* row = image + ((picture * height + y) * width + left) * Config::pixel_stride + channel;
        Vector<float, lanes> taps[Config::kernel_width];
#pragma unroll
        for (int tap = 0; tap < Config::kernel_width; ++tap) {
            const T* from = weights + (tap_y * Config::kernel_width + tap) * Config::pixel_stride + channel;
            taps[tap] = convert_vector<float>(load_vector<lanes>(from));
        }
#pragma unroll
        for (int column = 0; column < reach; ++column) {
            if (!is_covered<Config>(column)) continue;
            Vector<T, lanes> stored = {};
            if (in_image && u32(left + column) < u32(width))
                stored = load_vector<lanes>(row + column * Config::pixel_stride);
            const auto values = convert_vector<float>(stored);
#pragma unroll
            for (int pixel = 0; pixel < pixels; ++pixel) {
                const int offset = column - pixel * Config::stride_across, tap = offset / Config::dilation_across;
                if (offset < 0 || offset % Config::dilation_across != 0 || tap >= Config::kernel_width) continue;
#pragma unroll
                for (int lane = 0; lane < lanes; ++lane)
                    sums[pixel][lane] = fmaf(values[lane], taps[tap][lane], sums[pixel][lane]);
            }
        }
    }

    const i64 first = line * out_width + out_x;
    typename Config::Writer::Operands operands[pixels];
#pragma unroll
    for (int pixel = 0; pixel < pixels; ++pixel)
        if (out_x + pixel < out_width) operands[pixel] = writer.load(first + pixel, channel);
#pragma unroll
    for (int pixel = 0; pixel < pixels; ++pixel)
        if (out_x + pixel < out_width) writer.store(first + pixel, channel, operands[pixel], sums[pixel]);
}
