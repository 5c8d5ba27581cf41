// LSTM, GRU and plain recurrent cells. A block runs one direction of one sequence from end to end, so a step
// costs a barrier and not a launch. A GEMM has already made the input projections, with their biases.
#include "common.cuh"

enum Cell { lstm, gru, gru_reset_first, rnn_tanh, rnn_relu };  // As recurrent.py numbers them.

// A unit's gates are summed by `group_size` neighbouring lanes, which divide the state in chunks of 4.
// Every step reads all the weights, so they stay as near as they fit: in registers, then shared memory, then L2.
template <class Config> struct RecurrentWeights {
    static constexpr int gates = Config::gates, threads = Config::threads, group_size = Config::group_size;
    static constexpr int held = Config::register_chunks, cached = Config::shared_chunks, chunks = Config::chunks;
    using Chunk = Vector<typename Config::T, 4>;

    Vector<float, 4> in_registers[held > 0 ? held : 1][gates];
    Chunk* in_shared;        // [chunk][gate][thread], and each thread reads only what it wrote.
    const Chunk* in_global;  // The same, after the chunks that are held.

    __device__ __forceinline__ RecurrentWeights(const Chunk* packed) {
        packed += threadIdx.x;
#pragma unroll
        for (int i = 0; i < held * gates; ++i) {
            in_registers[i / gates][i % gates] = convert_vector<float>(read(packed + i * threads));
        }
        in_global = packed + held * gates * threads;
        in_shared = reinterpret_cast<Chunk*>(dynamic_shared()) + threadIdx.x;
#pragma unroll 4
        for (int i = 0; i < cached * gates; ++i)
            store_vector(in_shared[i * threads].values, read(in_global + i * threads));
    }

    static __device__ __forceinline__ Chunk read(const Chunk* chunk) { return load_vector<4>(chunk->values); }

    // Sets sums[First] to sums[End - 1], in every lane of the group.
    template <int First, int End> __device__ __forceinline__ void multiply(const float* state,
                                                                           float (&sums)[gates]) const {
        const auto add = [&](int chunk, auto weights_of) {
            const auto values = load_vector<4>(state + (chunk * group_size + threadIdx.x % group_size) * 4);
#pragma unroll
            for (int gate = First; gate < End; ++gate) {
                const Vector<float, 4> weights = convert_vector<float>(weights_of(gate));
#pragma unroll
                for (int i = 0; i < 4; ++i) sums[gate] = fmaf(weights[i], values[i], sums[gate]);
            }
        };
#pragma unroll
        for (int gate = First; gate < End; ++gate) sums[gate] = 0.0f;
#pragma unroll
        for (int i = 0; i < held; ++i) add(i, [&](int gate) { return in_registers[i][gate]; });
#pragma unroll 2
        for (int i = 0; i < cached; ++i)
            add(held + i, [&](int gate) { return read(in_shared + (i * gates + gate) * threads); });
#pragma unroll 4
        for (int i = cached; i < chunks - held; ++i) {
            add(held + i, [&](int gate) { return read(in_global + (i * gates + gate) * threads); });
        }
#pragma unroll
        for (int gate = First; gate < End; ++gate) sums[gate] = warp_reduce<group_size>(sums[gate], Sum());
    }
};

// A tensor whose axes are the step, the direction, the sequence and the unit. A state has no steps.
template <class T> struct Sequences {
    T* data;  // Null if it is absent.
    i64 step_stride, direction_stride, sequence_stride, unit_stride;

    __device__ __forceinline__ T& at(i64 step, int unit) const {
        return data[step * step_stride + blockIdx.y * direction_stride + blockIdx.x * sequence_stride +
                    unit * unit_stride];
    }
};

struct Lengths {
    const int* data;  // Null if every sequence fills all the steps.
    i64 stride, steps;
    int* fault;

    __device__ __forceinline__ int of_block() const {
        const i64 length = data ? data[blockIdx.x * stride] : steps;
        if (length >= 0 && length <= steps) return length;
        if (threadIdx.x == 0) *fault = 1;
        return 0;
    }
};

template <class Config> __global__ void __launch_bounds__(Config::threads, 1)
    recur(const Sequences<const float> projected, const typename Config::T* packed_weights, const float* candidate_bias,
          const Lengths lengths, const Sequences<const typename Config::T> first_state,
          const Sequences<const typename Config::T> first_cell_state, const Sequences<typename Config::T> history,
          const Sequences<typename Config::T> last_state, const Sequences<typename Config::T> last_cell_state) {
    await_turn();
    using T = typename Config::T;
    using Weights = RecurrentWeights<Config>;
    constexpr int gates = Config::gates, hidden = Config::hidden, padded = Config::chunks * Config::group_size * 4;
    // One is read while the other is written, so one barrier is enough for a step.
    __shared__ __align__(16) float states[2][padded];

    const Weights weights(reinterpret_cast<const typename Weights::Chunk*>(packed_weights) +
                          i64(blockIdx.y) * Config::chunks * gates * Config::threads);
    // Threads that only fill the last warp repeat the last unit's reads, and write nothing.
    const int unit = min(int(threadIdx.x / Config::group_size), hidden - 1);
    const bool writes = threadIdx.x == unit * Config::group_size;
    const int length = lengths.of_block();
    const bool backwards = Config::reverse || blockIdx.y == 1;
    const auto step_of = [&](int t) { return backwards ? length - 1 - t : t; };

    // ONNX leaves the last state of an empty sequence open; ONNX Runtime gives zeros.
    float state = first_state.data && length > 0 ? to_float(first_state.at(0, unit)) : 0.0f;
    float cell_state = first_cell_state.data && length > 0 ? to_float(first_cell_state.at(0, unit)) : 0.0f;
    const float bias = Config::cell == gru ? candidate_bias[blockIdx.y * hidden + unit] : 0.0f;
    for (int i = hidden + threadIdx.x; i < padded; i += Config::threads) states[0][i] = states[1][i] = 0.0f;
    if (writes) states[0][unit] = state;

    const auto clipped = [](float x) {
        if constexpr (Config::clip > 0) x = x < -Config::clip ? -Config::clip : x > Config::clip ? Config::clip : x;
        return x;
    };
    const auto sigmoid = [&](float x) { return __fdividef(1.0f, 1.0f + __expf(-clipped(x))); };
    float inputs[gates], next_inputs[gates] = {}, sums[gates];
    const auto fetch = [&](int t) {
#pragma unroll
        for (int gate = 0; gate < gates; ++gate) {
            if (t < length) next_inputs[gate] = projected.at(step_of(t), gate * hidden + unit);
        }
    };
    fetch(0);
    for (int t = 0; t < length; ++t) {
#pragma unroll
        for (int gate = 0; gate < gates; ++gate) inputs[gate] = next_inputs[gate];
        fetch(t + 1);  // A step ahead, to hide the trip to memory.
        __syncthreads();
        const int now = Config::cell == gru_reset_first ? 0 : t % 2;
        weights.template multiply<0, Config::cell == gru_reset_first ? 2 : gates>(states[now], sums);
        if constexpr (Config::cell == lstm) {
            const float candidate = tanhf(clipped(inputs[3] + sums[3]));
            cell_state = sigmoid(inputs[2] + sums[2]) * cell_state + sigmoid(inputs[0] + sums[0]) * candidate;
            state = sigmoid(inputs[1] + sums[1]) * tanhf(cell_state);
        } else if constexpr (gates == 3) {
            const float update = sigmoid(inputs[0] + sums[0]), reset = sigmoid(inputs[1] + sums[1]);
            if constexpr (Config::cell == gru_reset_first) {
                if (writes) states[1][unit] = reset * state;
                __syncthreads();
                weights.template multiply<2, 3>(states[1], sums);
            } else {
                sums[2] = reset * (sums[2] + bias);
            }
            state = (1.0f - update) * tanhf(clipped(inputs[2] + sums[2])) + update * state;
        } else {
            const float sum = clipped(inputs[0] + sums[0]);
            state = Config::cell == rnn_relu ? max_or_nan(sum, 0.0f) : tanhf(sum);
        }
        if (writes) {
            states[Config::cell == gru_reset_first ? 0 : 1 - now][unit] = state;
            if (history.data) history.at(step_of(t), unit) = from_float<T>(state);
        }
    }
    if (!writes) return;
    for (i64 step = length; history.data && step < lengths.steps; ++step) history.at(step, unit) = T{};
    if (last_state.data) last_state.at(0, unit) = from_float<T>(state);
    if (last_cell_state.data) last_cell_state.at(0, unit) = from_float<T>(cell_state);
}
