#include "image.cuh"

// The evenly spaced samples of one bin along one axis.
template <class Config> struct Samples {
    float start, length;
    int count, first, end, size;

    __device__ __forceinline__ Samples(float low, float high, int bin, int bins, int size) : size(size) {
        length = (Config::half_pixel ? high - low : fmaxf(high - low, 1.0f)) / bins;
        start = low + bin * length;
        first = 0, end = count = Config::samples;
        if constexpr (Config::samples == 0) {
            // There is a sample for each pixel, and a region is data, so those far outside the image are skipped.
            count = fminf(fmaxf(ceilf(length), 0.0f), 0x1p30f);
            first = fminf(fmaxf((-1 - start) * count / length - 1, 0.0f), count);
            end = first + min(count - first, 2 * size + 6);
        }
    }

    // Within one pixel of the image a sample takes the edge's value. Further out it is zero.
    __device__ __forceinline__ Taps<2> taps(int index) const {
        const float at = start + (index + 0.5f) * length / count;
        if (!(at >= -1 && at <= size)) return {{-1, -1}, {0.0f, 0.0f}};
        const float inside = fminf(fmaxf(at, 0.0f), size - 1);
        const int pixel = min(int(inside), size - 1);
        return {{pixel, min(pixel + 1, size - 1)}, {1 - (inside - pixel), inside - pixel}};
    }
};

template <class Config> struct Regions {
    const typename Config::Coordinate* corners;
    i64 region_stride, corner_stride;
    const i64* owners;  // The image that each region lies in.
    i64 owner_stride, images;
    int* fault;
    const i64* count;  // Null unless they are padded.
};

template <class Config> __global__ void __launch_bounds__(Config::threads)
    roi_align(const Image<Config> image, const typename Config::Epilogue epilogue, const Regions<Config> regions) {
    await_turn();
    const i64 index = thread_in_grid<Config::threads>();
    if (index >= image.out_vectors) return;
    auto at = image.locate(index);  // Its batch counts regions.
    if (regions.count && at.batch >= *regions.count) return;
    const i64 owner = regions.owners[at.batch * regions.owner_stride];
    bool valid = u64(owner) < u64(regions.images);
    float corners[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const float corner = to_float(regions.corners[at.batch * regions.region_stride + i * regions.corner_stride]);
        corners[i] = corner * Config::scale - (Config::half_pixel ? 0.5f : 0.0f);
        valid = valid && isfinite(corner);
    }
    Vector<float, Config::Epilogue::vec_size> sums = {};
    if (valid) {
        at.plane += (owner - at.batch) * image.batch_stride;
        const Samples<Config> down(corners[1], corners[3], at.y, image.out_height, image.height);
        const Samples<Config> across(corners[0], corners[2], at.x, image.out_width, image.width);
        const float share = 1.0f / (float(down.count) * across.count);
        for (int i = down.first; i < down.end; ++i) {
            const Taps<2> ys = down.taps(i);
            for (int j = across.first; j < across.end; ++j) {
                const auto values = sample(image, at, ys, across.taps(j));
#pragma unroll
                for (int e = 0; e < Config::Epilogue::vec_size; ++e) sums[e] += values[e] * share;
            }
        }
    } else {
        *regions.fault = 1;
    }
    epilogue.store(at.row, at.column, epilogue.load(at.row, at.column), sums);
}
