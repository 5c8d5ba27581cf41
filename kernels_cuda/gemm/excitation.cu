#include "epilogue.cuh"

// One image's row times weights of [outputs, depth padded to whole chunks], by the whole block.
template <class Layer, int Threads> __device__ __forceinline__ void multiply_row(
    const typename Layer::T* row, i64 step, const typename Layer::T* weights, const typename Layer::Writer& writer) {
    using T = typename Layer::T;
    constexpr int lanes = 16 / sizeof(T), chunks = ceil_div(Layer::depth, lanes);
    constexpr int members = Layer::members, teams = Threads / members, turns = ceil_div(Layer::stored_outputs, teams);
    const int member = threadIdx.x % members, team = threadIdx.x / members;

    __shared__ Vector<T, lanes> staged[chunks];
    for (int i = threadIdx.x; i < chunks * lanes; i += Threads)
        staged[i / lanes][i % lanes] = i < Layer::depth ? row[i * step] : T{};
    __syncthreads();

    // No store comes between the loads, so they can all be under way together.
    float sums[turns] = {};
    typename Layer::Writer::Operands operands[turns];
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
        const int output = turn * teams + team;
        if (member == 0 && output < Layer::stored_outputs) operands[turn] = writer.load(blockIdx.x, output);
#pragma unroll
        for (int first = 0; first < chunks; first += members) {
            const int chunk = first + member;
            Vector<T, lanes> stored = {}, values = {};
            if (output < Layer::outputs && chunk < chunks) {
                stored = load_vector<lanes>(weights + (output * chunks + chunk) * lanes);
                values = staged[chunk];
            }
            const auto a = convert_vector<float>(values), b = convert_vector<float>(stored);
#pragma unroll
            for (int lane = 0; lane < lanes; ++lane) sums[turn] = fmaf(a[lane], b[lane], sums[turn]);
        }
    }
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
        const int output = turn * teams + team;
        const Vector<float, 1> sum = {warp_reduce<members>(sums[turn], Sum{})};
        if (member == 0 && output < Layer::stored_outputs) writer.store(blockIdx.x, output, operands[turn], sum);
    }
}

template <class Layer> struct Rows {
    const typename Layer::T* first;
    i64 stride, step;
    const typename Layer::T* weights;
};

// One block for each image. The second layer reads what the first one's writer stored.
template <class Config> __global__ void __launch_bounds__(Config::threads)
    excite(const Rows<typename Config::First> pooled, const typename Config::First::Writer first,
           const Rows<typename Config::Second> hidden, const typename Config::Second::Writer second) {
    multiply_row<typename Config::First, Config::threads>(pooled.first + blockIdx.x * pooled.stride, pooled.step,
                                                          pooled.weights, first);
    __syncthreads();
    multiply_row<typename Config::Second, Config::threads>(hidden.first + blockIdx.x * hidden.stride, hidden.step,
                                                           hidden.weights, second);
}
