// For kernels in which a thread makes one vector of an output pixel from a few input pixels (see image.py).
#pragma once
#include "indexer.cuh"

// In channels-last layout a vector is `vec_size` channels. In any other it is one element, so a warp covers a line.
template <class Config> struct Image {
    using T = typename Config::T;
    static constexpr int vec_size = Config::Epilogue::vec_size;

    const T* data;
    i64 batch_stride, channel_stride, y_stride, x_stride;
    i64 channels, height, width, out_height, out_width, out_vectors;

    struct Place {
        i64 row, column;  // As the epilogue counts.
        i64 batch;
        int y, x;
        const T* plane;  // The input's pixel (0, 0), at this vector's channels.
    };

    __device__ __forceinline__ Place locate(i64 index) const {
        Place at;
        i64 channel, line;
        if constexpr (Config::channel_vectors > 0) {
            at.row = quotient(index, Config::channel_vectors);
            channel = at.column = (index - at.row * Config::channel_vectors) * vec_size;
            line = quotient(at.row, out_width);
            at.x = at.row - line * out_width;
        } else {
            line = at.row = quotient(index, out_width);
            at.x = at.column = index - line * out_width;
        }
        at.batch = quotient(line, out_height);
        at.y = line - at.batch * out_height;
        if constexpr (Config::channel_vectors == 0) {
            const i64 plane = at.batch;
            at.batch = quotient(plane, channels);
            channel = plane - at.batch * channels;
        }
        at.plane = data + at.batch * batch_stride + channel * channel_stride;
        return at;
    }

    __device__ __forceinline__ Vector<T, vec_size> read(const Place& at, int y, int x) const {
        const i64 step = Config::channel_vectors > 0 ? Config::pixel_stride : x_stride;
        return load_vector<vec_size>(at.plane + y * y_stride + x * step);
    }
};

// The pixels along one axis that make up a sample, and their weights.
template <int Count> struct Taps {
    int index[Count];
    float weight[Count];
};

// Keys' kernel, for the four pixels round a point that lies `fraction` past the second.
__device__ __forceinline__ void cubic_weights(float (&weights)[4], float fraction, float a) {
    const auto near = [a](float distance) { return ((a + 2) * distance - (a + 3)) * distance * distance + 1; };
    const auto far = [a](float distance) { return a * (((distance - 5) * distance + 8) * distance - 4); };
    weights[0] = far(1 + fraction), weights[1] = near(fraction);
    weights[2] = near(1 - fraction), weights[3] = far(2 - fraction);
}

// A tap with a negative index reads as zero.
template <class Config, int Count>
__device__ __forceinline__ auto sample(const Image<Config>& image, const typename Image<Config>::Place& at,
                                       const Taps<Count>& ys, const Taps<Count>& xs) {
    constexpr int vec_size = Image<Config>::vec_size;
    Vector<float, vec_size> sums;
#pragma unroll
    for (int i = 0; i < Count; ++i) {
#pragma unroll
        for (int j = 0; j < Count; ++j) {
            Vector<typename Config::T, vec_size> pixel = {};
            if ((ys.index[i] | xs.index[j]) >= 0) pixel = image.read(at, ys.index[i], xs.index[j]);
            const auto values = convert_vector<float>(pixel);
            const float weight = ys.weight[i] * xs.weight[j];
#pragma unroll
            for (int e = 0; e < vec_size; ++e) {
                const float term = weight * values[e];
                sums[e] = i + j == 0 ? term : sums[e] + term;
            }
        }
    }
    return sums;
}
