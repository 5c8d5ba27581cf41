// Reductions over any axes of a strided tensor. Results do not depend on the order in which blocks run.
#include "reducers.cuh"
#include "thread_group.cuh"
#include "indexer.cuh"

// Whether this block is the last of its column of the grid to get here. If so, it sees all that the others wrote.
__device__ __forceinline__ bool arrives_last(u32* arrivals) {
    __threadfence();
    __syncthreads();
    bool last = false;
    if (threadIdx.x == 0) {
        last = atomicInc(arrivals + blockIdx.x, gridDim.y - 1) == gridDim.y - 1;  // It wraps to 0 for the next launch.
        __threadfence();
    }
    return __syncthreads_or(last);
}

template <class T> __device__ __forceinline__ T load_from_other_block(const T* from) {
    Vector<float, sizeof(T) / 4> words;
#pragma unroll
    for (int i = 0; i < int(sizeof(T) / 4); ++i) words[i] = load_coherent(reinterpret_cast<const float*>(from) + i);
    return bit_cast<T>(words);
}

// A team makes `width` neighbouring results. Its vectors lie along the kept axes if `width` is above 1, and
// otherwise along the reduced ones. The blocks of one column of the grid share the terms of the same results.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    reduce(const typename Config::T* x, typename Config::Out* out, const Walk<Config::kept_rank, 2> kept, i64 teams,
           const Walk<Config::reduced_rank> reduced, i64 vectors, void* scratch, u32* arrivals) {
    using Members = Team<Config>;
    using Reducer = typename Config::Reducer;
    using Out = typename Config::Out;
    constexpr int lanes = Config::lanes, width = Config::width, in_flight = lanes >= 4 ? 4 : 8;
    using States = Vector<typename Reducer::State, width>;
    static_assert(sizeof(typename Reducer::State) <= Config::state_bytes);

    const auto merge = [](States a, const States& b) {
#pragma unroll
        for (int i = 0; i < width; ++i) a[i] = Reducer::merge(a[i], b[i]);
        return a;
    };
    States empty;
#pragma unroll
    for (int i = 0; i < width; ++i) empty[i] = Reducer::empty();

    const i64 team = Members::in_grid(), end = team < teams ? vectors : 0, stride = i64(gridDim.y) * Members::members;
    const auto offsets = kept.offsets(team);
    States states = empty;
    for (i64 first = blockIdx.y * Members::members + Members::member(); first < end; first += in_flight * stride) {
        Vector<typename Config::T, lanes> raw[in_flight] = {};
#pragma unroll
        for (int i = 0; i < in_flight; ++i) {
            const i64 at = first + i * stride;
            if (at < end) raw[i] = load_vector<lanes>(x + offsets[0] + reduced.offsets(at)[0]);
        }
#pragma unroll
        for (int i = 0; i < in_flight; ++i) {
            const i64 at = first + i * stride;
            if (at >= end) break;
            const auto numbers = convert_vector<typename Config::Number>(raw[i]);
#pragma unroll
            for (int lane = 0; lane < lanes; ++lane) {
                const i64 position = width > 1 ? at : at * lanes + lane;
                const auto term = Reducer::of(numbers[lane], position);
                states[lane % width] = Reducer::merge(states[lane % width], term);
            }
        }
    }
    states = Members::reduce(states, merge);

    if (Config::splits && gridDim.y > 1) {
        States* partials = static_cast<States*>(scratch) + team * gridDim.y;
        if (Members::member() == 0) partials[blockIdx.y] = states;
        if (!arrives_last(arrivals)) return;
        states = empty;
        for (u32 part = Members::member(); part < gridDim.y; part += Members::members) {
            states = merge(states, load_from_other_block(partials + part));
        }
        states = Members::reduce(states, merge);
    }

    if (team >= teams || Members::member() != 0) return;
    Vector<Out, width> results;
#pragma unroll
    for (int i = 0; i < width; ++i) {
        results[i] = convert<Out>(Reducer::finish(states[i], vectors * (lanes / width)));
        if constexpr (Config::stored_channels != Config::channels) {
            if (modulo(offsets[1], Config::stored_channels) + i >= Config::channels) results[i] = Out{};
        }
    }
    store_vector(out + offsets[1], results);
}
