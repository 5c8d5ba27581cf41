#include "epilogue.cuh"

// The block multiplies one image's row by weights of [N, K padded to whole chunks]. A group of lanes makes each output.
template <class Layer, int Threads>
__device__ __forceinline__ void gemv(const typename Layer::T* row, i64 step, const typename Layer::T* weights,
                                     const typename Layer::Epilogue& epilogue) {
    using T = typename Layer::T;
    constexpr int vec_size = 16 / sizeof(T), chunks = ceil_div(Layer::k, vec_size);
    constexpr int group_size = Layer::group_size, groups = Threads / group_size;
    constexpr int passes = ceil_div(Layer::stored_n, groups);
    const int rank = threadIdx.x % group_size, group = threadIdx.x / group_size;

    __shared__ Vector<T, vec_size> shared_row[chunks];
    for (int i = threadIdx.x; i < chunks * vec_size; i += Threads)
        shared_row[i / vec_size][i % vec_size] = i < Layer::k ? row[i * step] : T{};
    __syncthreads();

    // No store comes between the loads, so they can all be under way together.
    float acc[passes] = {};
    typename Layer::Epilogue::Operands operands[passes];
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
        const int output = pass * groups + group;
        if (rank == 0 && output < Layer::stored_n) operands[pass] = epilogue.load(blockIdx.x, output);
#pragma unroll
        for (int first = 0; first < chunks; first += group_size) {
            const int chunk = first + rank;
            Vector<T, vec_size> stored = {}, values = {};
            if (output < Layer::n && chunk < chunks) {
                stored = load_vector<vec_size>(weights + (output * chunks + chunk) * vec_size);
                values = shared_row[chunk];
            }
            const auto a = convert_vector<float>(values), b = convert_vector<float>(stored);
#pragma unroll
            for (int e = 0; e < vec_size; ++e) acc[pass] = fmaf(a[e], b[e], acc[pass]);
        }
    }
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
        const int output = pass * groups + group;
        const Vector<float, 1> sum = {warp_reduce<group_size>(acc[pass], Sum{})};
        if (rank == 0 && output < Layer::stored_n) epilogue.store(blockIdx.x, output, operands[pass], sum);
    }
}

template <class Layer> struct Rows {
    const typename Layer::T* first;
    i64 stride, step;
    const typename Layer::T* weights;
};

// One block for each image. The second layer reads what the first one's epilogue stored.
template <class Config> __global__ void __launch_bounds__(Config::threads)
    excite(const Rows<typename Config::First> pooled, const typename Config::First::Epilogue first,
           const Rows<typename Config::Second> hidden, const typename Config::Second::Epilogue second) {
    await_turn();
    gemv<typename Config::First, Config::threads>(pooled.first + blockIdx.x * pooled.stride, pooled.step,
                                                  pooled.weights, first);
    __syncthreads();
    gemv<typename Config::Second, Config::threads>(hidden.first + blockIdx.x * hidden.stride, hidden.step,
                                                   hidden.weights, second);
}
