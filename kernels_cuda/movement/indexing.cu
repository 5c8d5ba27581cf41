// Gather and scatter in all their forms. Elements are moved as plain words of their size.
#include "indexer.cuh"

// The `Depth` axes of the data that a tuple of indices chooses along.
template <class Index, int Depth> struct Lookup {
    const Index* indices;
    i64 step;  // From one index of a tuple to the next.
    i64 sizes[Depth], strides[Depth];
    int* fault;  // Null if the indices were checked before the launch.
    const i64 *count, *counts[Depth];  // Of the indices and of those axes, where they are padded.

    // Adds the offset of the tuple that starts at `first`. False if it is out of range.
    template <bool Padded> __device__ __forceinline__ bool follow(i64 first, i64& offset) const {
        bool valid = true;
#pragma unroll
        for (int axis = 0; axis < Depth; ++axis) {
            i64 index = indices[first + axis * step];
            const i64 size = Padded ? in_use(counts[axis], sizes[axis]) : sizes[axis];
            if (index < 0) index += size;
            valid = valid && u64(index) < u64(size);
            if (valid) offset += index * strides[axis];
        }
        if (!valid && fault) *fault = 1;
        return valid;
    }
};

// The indexer gives offsets in the data, the indices and the output, then any place along the indices' padded axis.
template <class Config> __global__ void __launch_bounds__(Config::threads)
    gather(const typename Config::Word* data, typename Config::Word* out,
           const Indexer<Config::rank, 3 + Config::padded> indexer, i64 vectors,
           const Lookup<typename Config::Index, Config::depth> lookup) {
    await_turn();
    const i64 index = thread_in_grid<Config::threads>();
    if (index >= vectors) return;
    auto offsets = indexer.offsets(index);
    if constexpr (Config::padded) {
        if (lookup.count && offsets[3] >= *lookup.count) return;
    }
    Vector<typename Config::Word, Config::vec_size> values = {};
    if (lookup.template follow<Config::padded>(offsets[1], offsets[0])) {
        values = load_vector<Config::vec_size>(data + offsets[0]);
    }
    store_global_vector(out + offsets[2], values);
}

// The indexer gives offsets in the data, the indices and the updates. ONNX forbids two updates of one element.
template <class Config> __global__ void __launch_bounds__(Config::threads)
    scatter(typename Config::Word* data, const typename Config::Word* updates,
            const Indexer<Config::rank, 3 + Config::padded> indexer, i64 vectors,
            const Lookup<typename Config::Index, Config::depth> lookup) {
    await_turn();
    const i64 index = thread_in_grid<Config::threads>();
    if (index >= vectors) return;
    auto offsets = indexer.offsets(index);
    if constexpr (Config::padded) {
        if (lookup.count && offsets[3] >= *lookup.count) return;
    }
    const auto values = load_vector<Config::vec_size>(updates + offsets[2]);
    if (lookup.template follow<Config::padded>(offsets[1], offsets[0])) store_vector(data + offsets[0], values);
}
