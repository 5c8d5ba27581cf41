// Reductions over any axes of a strided tensor. Results do not depend on the order in which blocks run.
#include "reducers.cuh"
#include "thread_group.cuh"
#include "indexer.cuh"

template <class T> __device__ __forceinline__ T load_from_other_block(const T* from) {
    const auto load = [&]<class Word>(const Word* first) {
        Vector<Word, sizeof(T) / sizeof(Word)> words;
#pragma unroll
        for (int i = 0; i < int(sizeof(T) / sizeof(Word)); ++i) words[i] = load_coherent(first + i);
        return bit_cast<T>(words);
    };
    if constexpr (alignof(T) == 16) return load(reinterpret_cast<const Vector<float, 4>*>(from));
    else return load(reinterpret_cast<const float*>(from));
}

template <class T, int VecSize> struct StoredTerms {
    using Loaded = Vector<T, VecSize>;
    const T* data;

    __device__ __forceinline__ Loaded load(i64 offset) const { return load_vector<VecSize>(data + offset); }
    __device__ __forceinline__ Loaded apply(const Loaded& loaded) const { return loaded; }
};

// The terms come from a prologue, and an offset says where in a dense tensor each would have been stored.
template <class Prologue> struct ComputedTerms {
    using Loaded = typename Prologue::Operands;
    Prologue prologue;

    __device__ __forceinline__ Loaded load(i64 offset) const {
        const i64 row = quotient(offset, prologue.stored_columns());
        return prologue.load(row, offset - row * prologue.stored_columns());
    }
    __device__ __forceinline__ auto apply(const Loaded& loaded) const { return prologue.apply(0, loaded); }
};

// A thread group makes `width` neighbouring results. Its vectors lie along the kept axes if `width` is above 1, and
// otherwise along the reduced ones. blockIdx.y splits a long reduction, as split-K does for a GEMM.
template <class Config> __global__ void __launch_bounds__(Config::threads)
    reduce(const typename Config::Terms terms, typename Config::Out* out, const Indexer<Config::kept_rank, 2> kept, i64 groups,
           const Indexer<Config::reduced_rank> reduced, i64 vectors, void* scratch, u32* arrivals) {
    using Group = ThreadGroup<Config>;
    using Reducer = typename Config::Reducer;
    using Out = typename Config::Out;
    constexpr int vec_size = Config::vec_size, width = Config::width, in_flight = vec_size >= 4 ? 4 : 8;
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

    const i64 group = Group::in_grid(), end = group < groups ? vectors : 0, stride = i64(gridDim.y) * Group::group_size;
    const auto offsets = kept.offsets(group);
    States states = empty;
    await_turn();
    for (i64 first = blockIdx.y * Group::group_size + Group::thread_rank(); first < end; first += in_flight * stride) {
        typename Config::Terms::Loaded raw[in_flight] = {};
#pragma unroll
        for (int i = 0; i < in_flight; ++i) {
            const i64 at = first + i * stride;
            if (at < end) raw[i] = terms.load(offsets[0] + reduced.offsets(at)[0]);
        }
#pragma unroll
        for (int i = 0; i < in_flight; ++i) {
            const i64 at = first + i * stride;
            if (at >= end) break;
            const auto numbers = convert_vector<typename Config::Number>(terms.apply(raw[i]));
#pragma unroll
            for (int e = 0; e < vec_size; ++e) {
                const i64 position = width > 1 ? at : at * vec_size + e;
                const auto term = Reducer::of(numbers[e], position);
                states[e % width] = Reducer::merge(states[e % width], term);
            }
        }
    }
    states = Group::reduce(states, merge);

    if (Config::splits && gridDim.y > 1) {
        States* partials = static_cast<States*>(scratch) + group * gridDim.y;
        if (Group::thread_rank() == 0) partials[blockIdx.y] = states;
        if (!arrives_last(arrivals)) return;
        states = empty;
        for (u32 split = Group::thread_rank(); split < gridDim.y; split += Group::group_size) {
            states = merge(states, load_from_other_block(partials + split));
        }
        states = Group::reduce(states, merge);
    }

    if (group >= groups || Group::thread_rank() != 0) return;
    Vector<Out, width> results;
#pragma unroll
    for (int i = 0; i < width; ++i) {
        results[i] = convert<Out>(Reducer::finish(states[i], vectors * (vec_size / width)));
        if constexpr (Config::stored_channels != Config::channels) {
            if (modulo(offsets[1], Config::stored_channels) + i >= Config::channels) results[i] = Out{};
        }
    }
    store_vector(out + offsets[1], results);
}
