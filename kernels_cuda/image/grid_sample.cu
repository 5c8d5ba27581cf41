#include "image.cuh"

enum Outside { zeros, border, reflection };  // In the order of the table in grid_sample.py.

template <bool AlignsCorners> __device__ __forceinline__ float reflected(float at, int size) {
    const float low = AlignsCorners ? 0.0f : -0.5f, span = AlignsCorners ? size - 1 : size;
    return span == 0 ? 0.0f : low + span - fabsf(fmodf(fabsf(at - low), 2 * span) - span);
}

// `unit` runs from -1 to 1 across the image. It is data, so it may be anything, NaN included.
template <class Config> __device__ __forceinline__ Taps<Config::taps> taps_at(float unit, int size) {
    constexpr bool aligns = Config::aligns_corners;
    float source = aligns ? (unit + 1) / 2 * (size - 1) : __fadd_rn(__fmul_rn(unit + 1, size), -1.0f) / 2;
    if (Config::taps == 1 && Config::outside == reflection) source = reflected<aligns>(source, size);
    float first = Config::taps == 1 ? rintf(source) : floorf(source);
    const float fraction = isfinite(source) ? source - first : 0.0f;
    Taps<Config::taps> taps;
    if constexpr (Config::taps == 1) {
        taps.weight[0] = 1.0f;
    } else if constexpr (Config::taps == 2) {
        taps.weight[0] = 1 - fraction, taps.weight[1] = fraction;
    } else {
        cubic_weights(taps.weight, fraction, -0.75f);
        first -= 1;
    }
#pragma unroll
    for (int i = 0; i < Config::taps; ++i) {
        const float at = Config::outside == reflection ? reflected<aligns>(first + i, size) : first + i;
        const int nearest = min(int(fminf(fmaxf(at, 0.0f), 0x1p30f)), size - 1);
        taps.index[i] = Config::outside != zeros || (at >= 0 && at < size) ? nearest : -1;
    }
    return taps;
}

template <class T> struct Grid {
    const T* data;
    i64 batch_stride, y_stride, x_stride, coordinate_stride;
};

template <class Config> __global__ void __launch_bounds__(Config::threads)
    grid_sample(const Image<Config> image, const typename Config::Epilogue epilogue,
                const Grid<typename Config::Coordinate> grid) {
    await_turn();
    const i64 index = thread_in_grid<Config::threads>();
    if (index >= image.out_vectors) return;
    const auto at = image.locate(index);
    const auto operands = epilogue.load(at.row, at.column);
    const auto* point = grid.data + at.batch * grid.batch_stride + at.y * grid.y_stride + at.x * grid.x_stride;
    const auto xs = taps_at<Config>(to_float(point[0]), image.width);
    const auto ys = taps_at<Config>(to_float(point[grid.coordinate_stride]), image.height);
    epilogue.store(at.row, at.column, operands, sample(image, at, ys, xs));
}
