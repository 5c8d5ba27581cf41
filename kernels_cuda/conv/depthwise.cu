#include "epilogue.cuh"

// Whether any of a thread's windows covers this column, counted from the first window's left edge.
template <class Config> __device__ constexpr bool is_covered(int column) {
    for (int pixel = 0; pixel < Config::pixels; ++pixel) {
        const int offset = column - pixel * Config::stride_w;
        if (offset >= 0 && offset % Config::dilation_w == 0 && offset / Config::dilation_w < Config::kernel_w)
            return true;
    }
    return false;
}

// A thread takes one vector of channels for a few neighbouring output pixels, whose windows share their loads.
// The weights are [kernel_h, kernel_w, padded channels]. `lines` counts the output's rows over the whole batch.
template <class Config> __global__ void __launch_bounds__(Config::threads)
    depthwise(const typename Config::T* image, const typename Config::T* weights, i64 lines,
              i64 height, i64 width, i64 out_height, i64 out_width, i64 pad_top, i64 pad_left,
              i64 stride_h, i64 padded_channels, const typename Config::Epilogue epilogue) {
    using T = typename Config::T;
    constexpr int vec_size = Config::Epilogue::vec_size, pixels = Config::pixels;
    const int pixel_stride = padded_channels, vectors = ceil_div(int(epilogue.stored_columns()), vec_size);
    constexpr int footprint = (pixels - 1) * Config::stride_w + (Config::kernel_w - 1) * Config::dilation_w + 1;

    const u64 index = (u64)blockIdx.x * blockDim.x + threadIdx.x;
    const u32 tile = quotient(index, vectors), tiles_w = ceil_div(u32(out_width), pixels);
    const int channel = (u32(index) - tile * vectors) * vec_size;
    const u32 line = tile / tiles_w;
    if (line >= lines) return;
    const int out_x = (tile - line * tiles_w) * pixels;
    const u32 batch = line / u32(out_height);
    const int top = int(line - batch * u32(out_height)) * int(stride_h) - int(pad_top);
    const int left = out_x * Config::stride_w - int(pad_left);

    // A small window's weights are fetched while the kernel before still runs, unless that one may be writing them.
    constexpr int all_taps = Config::kernel_h * Config::kernel_w;
    constexpr bool holds_taps = all_taps <= 9;
    const auto load_tap = [&](int tap) { return load_vector<vec_size>(weights + tap * pixel_stride + channel); };
    if constexpr (!Config::has_constant_weights) await_turn();
    Vector<T, vec_size> held[holds_taps ? all_taps : 1];
#pragma unroll
    for (int tap = 0; tap < (holds_taps ? all_taps : 0); ++tap) held[tap] = load_tap(tap);
    if constexpr (Config::has_constant_weights) await_turn();

    // With one pixel to a thread there are few warps to hide each row's latency, so several rows load together.
    constexpr int rows_together = holds_taps ? Config::kernel_h : pixels == 1 ? ceil_div(14, Config::kernel_w) : 1;
    Vector<float, vec_size> acc[pixels] = {};
#pragma unroll rows_together
    for (int tap_y = 0; tap_y < Config::kernel_h; ++tap_y) {
        const int y = top + tap_y * Config::dilation_h;
        const bool in_image = u32(y) < u32(height);
        const T* row = image + ((batch * height + y) * width + left) * pixel_stride + channel;
        Vector<float, vec_size> taps[Config::kernel_w];
#pragma unroll
        for (int tap = 0; tap < Config::kernel_w; ++tap) {
            const int index = tap_y * Config::kernel_w + tap;
            taps[tap] = convert_vector<float>(holds_taps ? held[holds_taps ? index : 0] : load_tap(index));
        }
#pragma unroll
        for (int column = 0; column < footprint; ++column) {
            if (!is_covered<Config>(column)) continue;
            Vector<T, vec_size> stored = {};
            if (in_image && u32(left + column) < u32(width))
                stored = load_vector<vec_size>(row + column * pixel_stride);
            const auto values = convert_vector<float>(stored);
#pragma unroll
            for (int pixel = 0; pixel < pixels; ++pixel) {
                const int offset = column - pixel * Config::stride_w, tap = offset / Config::dilation_w;
                if (offset < 0 || offset % Config::dilation_w != 0 || tap >= Config::kernel_w) continue;
#pragma unroll
                for (int e = 0; e < vec_size; ++e) acc[pixel][e] = fmaf(values[e], taps[tap][e], acc[pixel][e]);
            }
        }
    }

    const i64 first = line * out_width + out_x;
    typename Config::Epilogue::Operands operands[pixels];
#pragma unroll
    for (int pixel = 0; pixel < pixels; ++pixel)
        if (out_x + pixel < out_width) operands[pixel] = epilogue.load(first + pixel, channel);
#pragma unroll
    for (int pixel = 0; pixel < pixels; ++pixel)
        if (out_x + pixel < out_width) epilogue.store(first + pixel, channel, operands[pixel], acc[pixel]);
}
