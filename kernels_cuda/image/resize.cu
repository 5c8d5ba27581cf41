// Coordinates are worked out in float32, step for step as in ONNX Runtime: a last bit decides which pixel is nearest.
#include "image.cuh"

// In the order of the tables in resize.py.
enum Transformation { half_pixel, half_pixel_symmetric, pytorch_half_pixel, align_corners, asymmetric };
enum Rounding { round_prefer_floor, round_prefer_ceil, round_down, round_up };

template <int How> __device__ __forceinline__ float source_coordinate(float at, float size, float out_size,
                                                                      float scale) {
    if (How == asymmetric) return at / scale;
    if (How == align_corners) return out_size > 1 ? at * (size - 1) / (out_size - 1) : 0.0f;
    if (How == half_pixel_symmetric) {
        const float shift = size / 2 * (1 - out_size / (scale * size));
        return float(shift + (at + 0.5) / scale - 0.5);
    }
    return How == pytorch_half_pixel && out_size <= 1 ? 0.0f : __fadd_rn((at + 0.5f) / scale, -0.5f);
}

template <int How> __device__ __forceinline__ bool rounds_up(float fraction) {
    const bool halfway = fabsf(fraction - 0.5f) <= 1e-6f;
    if (How == round_prefer_floor) return fraction > 0.5f && !halfway;
    if (How == round_prefer_ceil) return fraction > 0.5f || halfway;
    return How == round_up && fraction > 0;
}

// `scale` is 0 if the model gives sizes.
template <class Config>
__device__ __forceinline__ Taps<Config::taps> taps_at(int at, int size, int out_size, float scale, bool unchanged) {
    if (scale == 0) scale = float(out_size) / float(size);
    float source = unchanged || scale == 1 ? at : source_coordinate<Config::transformation>(at, size, out_size, scale);
    if (Config::taps == 2) source = fminf(fmaxf(source, 0.0f), size - 1);
    const float whole = floorf(source), fraction = source - whole;
    int first = whole;
    Taps<Config::taps> taps;
    if constexpr (Config::taps == 1) {
        first += rounds_up<Config::rounding>(fraction);
        taps.weight[0] = 1.0f;
    } else if constexpr (Config::taps == 2) {
        taps.weight[0] = 1 - fraction, taps.weight[1] = fraction;
    } else {
        --first;
        cubic_weights(taps.weight, fraction, Config::cubic_a);
        if constexpr (Config::excludes_outside) {
            float total = 0.0f;
#pragma unroll
            for (int i = 0; i < 4; ++i) total += taps.weight[i] = u32(first + i) < u32(size) ? taps.weight[i] : 0.0f;
#pragma unroll
            for (int i = 0; i < 4; ++i) taps.weight[i] /= total;
        }
    }
#pragma unroll
    for (int i = 0; i < Config::taps; ++i) taps.index[i] = max(min(first + i, size - 1), 0);
    return taps;
}

template <class Config> __global__ void __launch_bounds__(Config::threads)
    resize(const Image<Config> image, const typename Config::Epilogue epilogue) {
    await_turn();
    const i64 index = thread_in_grid<Config::threads>();
    if (index >= image.out_vectors) return;
    const auto at = image.locate(index);
    const auto operands = epilogue.load(at.row, at.column);
    // A scale too near 1 to change any size moves no pixel.
    const bool unchanged = image.height == image.out_height && image.width == image.out_width;
    const auto ys = taps_at<Config>(at.y, image.height, image.out_height, Config::scale_y, unchanged);
    const auto xs = taps_at<Config>(at.x, image.width, image.out_width, Config::scale_x, unchanged);
    epilogue.store(at.row, at.column, operands, sample(image, at, ys, xs));
}
