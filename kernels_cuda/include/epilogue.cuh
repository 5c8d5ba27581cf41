// The parts of generated epilogues (see epilogue.py). An epilogue takes a vector of accumulators, loads its other
// operands, applies the fused elementwise ops and stores the result. An elementwise kernel is one with no main loop.
#pragma once
#include "common.cuh"

// For numbers that are not negative. A 64-bit division costs several times a 32-bit one.
__device__ __forceinline__ i64 quotient(i64 a, i64 b) {
    return ((a | b) >> 32) == 0 ? (i64)((u32)a / (u32)b) : (i64)((u64)a / (u64)b);
}

__device__ __forceinline__ i64 modulo(i64 a, i64 b) { return a - quotient(a, b) * b; }

template <int N, bool KnownAligned, class T>
__device__ __forceinline__ bool is_whole_vector(const T* first, i64 step, i64 count) {
    return step == 1 && count >= N && (KnownAligned || (u64)first % alignof(Vector<T, N>) == 0);
}

// Reads `count` elements, at least 1 and at most N, that lie `step` apart. Further elements repeat the first.
template <int N, bool KnownAligned, class T>
__device__ __forceinline__ Vector<T, N> load_strided(const T* first, i64 step, i64 count) {
    if (is_whole_vector<N, KnownAligned>(first, step, count)) return load_vector<N>(first);
    Vector<T, N> values;
    values[0] = *first;
#pragma unroll
    for (int e = 1; e < N; ++e) values[e] = step != 0 && e < count ? first[e * step] : values[0];
    return values;
}

template <int N, bool KnownAligned, class T>
__device__ __forceinline__ void store_strided(T* first, i64 step, i64 count, const Vector<T, N>& values) {
    if (is_whole_vector<N, KnownAligned>(first, step, count)) return store_global_vector(first, values);
#pragma unroll
    for (int e = 0; e < N; ++e)
        if (e < count) first[e * step] = values[e];
}

// Like `load_strided`, from where some indices point along an axis. One that is out of range reads as index 0.
template <int N, bool KnownAligned, class T, class Index>
__device__ __forceinline__ Vector<T, N> look_up(const T* first, i64 step, i64 count, const Index* indices,
                                                i64 index_step, i64, i64 size, i64 stride, bool& is_bad) {
    const auto offset = [&](int e) {
        const i64 given = indices[e * index_step], index = given < 0 ? given + size : given;
        is_bad |= u64(index) >= u64(size);
        return u64(index) < u64(size) ? index * stride : 0;
    };
    if (index_step == 0) return load_strided<N, KnownAligned>(first + offset(0), step, count);
    Vector<T, N> values = {};
#pragma unroll
    for (int e = 0; e < N; ++e)
        if (e < count) values[e] = first[e * step + offset(e)];
    return values;
}

// ONNX's scalar functions, where C++ lacks them or differs. Like NumPy's, they pass NaN on.
namespace scalar {

template <class T> __device__ __forceinline__ T larger(T a, T b) { return a > b || a != a ? a : b; }

template <class T> __device__ __forceinline__ T smaller(T a, T b) { return a < b || a != a ? a : b; }

template <class T> __device__ __forceinline__ T at_least(T x, T low) { return x < low ? low : x; }

template <class T> __device__ __forceinline__ T at_most(T x, T high) { return x > high ? high : x; }

template <class T> __device__ __forceinline__ T sign(T x) { return x > 0 ? T(1) : x < 0 ? T(-1) : x; }

// One instruction each.
__device__ __forceinline__ float at_least(float x, float low) { return max_or_nan(x, low); }
__device__ __forceinline__ float at_most(float x, float high) { return -max_or_nan(-x, -high); }

__device__ __forceinline__ float saturate(float x) { return at_most(at_least(x, 0.0f), 1.0f); }

__device__ __forceinline__ float sigmoid(float x) { return __fdividef(1.0f, 1.0f + __expf(-x)); }

// For 16-bit results, at a third of erff's cost. The polynomial is a fit of log2 of the normal distribution's tail,
// and the result is within 2e-6 of GELU.
__device__ __forceinline__ float quick_gelu(float x) {
    const float t = fminf(fabsf(x), 6.0f);
    const float high_terms = ((-0.00044276178f * t + 0.0069249209f) * t - 0.051578388f) * t - 0.46007655f;
    return at_least(x, 0.0f) - t * fast_exp2((high_terms * t - 1.1508509f) * t - 1.0000106f);
}

__device__ __forceinline__ float softplus(float x) { return at_least(x, 0.0f) + log1pf(expf(-fabsf(x))); }

template <class T> __device__ __forceinline__ bool is_minus_one(T x) { return T(-1) < 0 && x == T(-1); }

// Dividing by 0, or the lowest number by -1, is undefined in C++.
template <class T> __device__ __forceinline__ T truncated_quotient(T a, T b) {
    return b == 0 ? T(0) : is_minus_one(b) ? T(0 - (u64)a) : T(a / b);
}

template <class T> __device__ __forceinline__ T truncated_remainder(T a, T b) {
    return b == 0 || is_minus_one(b) ? T(0) : T(a % b);
}

template <class T> __device__ __forceinline__ T floored_remainder(T a, T b) {
    T rest = truncated_remainder(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? T(rest + b) : rest;
}

// The nearest integer, ties to even, within T's range. Adding 1.5 * 2^23 leaves it in the low bits, which is quicker
// than a conversion.
template <class T> __device__ __forceinline__ T quantize(float scaled, int zero_point) {
    constexpr int range = 1 << 8 * sizeof(T), lowest = T(-1) < 0 ? -range / 2 : 0;
    const float clamped = fminf(fmaxf(scaled, float(lowest - zero_point)), float(lowest + range - 1 - zero_point));
    return T(__float_as_uint(clamped + 12582912.0f) + zero_point);
}

}  // namespace scalar
