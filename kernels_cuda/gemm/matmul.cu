#include "gemm.cuh"

// Matrices with two batch axes, either of which an operand may share by a stride of 0.
template <class Config> struct Matrices {
    using T = typename Config::T;
    using Row = const T*;
    struct Operand {
        const T* data;
        i64 outer_stride, inner_stride, row_stride;
    };
    Operand a, b;
    i64 inner_batches, row_count, column_count, depth_count;

    // A size that the model fixes is in the Config. One that it leaves open is -1 there.
    __device__ __forceinline__ i64 rows() const { return row_count; }
    __device__ __forceinline__ i64 columns() const { return Config::columns < 0 ? column_count : Config::columns; }
    __device__ __forceinline__ int depth() const { return Config::depth < 0 ? depth_count : Config::depth; }
    __device__ __forceinline__ i64 b_stride() const { return Config::b_stride < 0 ? b.row_stride : Config::b_stride; }

    __device__ __forceinline__ const T* matrix(const Operand& operand, u32 batch) const {
        if constexpr (!Config::is_batched) return operand.data;
        return operand.data + batch / u32(inner_batches) * operand.outer_stride +
               batch % u32(inner_batches) * operand.inner_stride;
    }
    __device__ __forceinline__ Row a_row(u32 batch, i64 m) const { return matrix(a, batch) + m * a.row_stride; }
    __device__ __forceinline__ const T* a_chunk(Row row, int k, bool&) const { return row + k; }
    __device__ __forceinline__ const T* b_row(u32 batch, i64 n) const { return matrix(b, batch) + n * b_stride(); }
    __device__ __forceinline__ bool locate(u32 batch, i64 m, i64 n, i64& row, i64& column) const {
        row = batch * row_count + m, column = n;
        return true;
    }
};

template <class Config> __global__ void __launch_bounds__(Tiling<Config>::threads, Config::resident_blocks)
    matmul(const Matrices<Config> problem, const typename Config::Writer writer, float* partials, u32* arrivals) {
    run_product<Config>(problem, writer, partials, arrivals);
}
