#include "indexer.cuh"

enum Mode { constant, edge, reflect, wrap };  // In the order of the table in padding.py.

struct PaddedAxis {
    i64 out_size, before, size, stride;
};

template <int Rank> struct PaddedAxes {
    PaddedAxis of[Rank];
};

// The element that stands in for a position outside the axis.
template <int How> __device__ __forceinline__ i64 stand_in(i64 at, i64 size) {
    if (How == edge) return at < 0 ? 0 : size - 1;
    if (How == wrap) return at < 0 ? size - 1 - modulo(-1 - at, size) : modulo(at, size);
    const i64 period = max(2 * (size - 1), i64(1)), phase = modulo(at < 0 ? -at : at, period);
    return phase < size ? phase : period - phase;
}

// The axes are in the output's storage order, and the last counts vectors of `vec_size` elements.
template <class Config> __global__ void __launch_bounds__(Config::threads)
    pad(const typename Config::Word* x, const typename Config::Word* filler, typename Config::Word* out, i64 vectors,
        const PaddedAxes<Config::rank> axes) {
    await_turn();
    using Word = typename Config::Word;
    constexpr int vec_size = Config::vec_size;
    const i64 index = thread_in_grid<Config::threads>();
    if (index >= vectors) return;
    i64 rest = index, offset = 0;
    bool inside = true;
#pragma unroll
    for (int axis = Config::rank - 1; axis >= 0; --axis) {
        const PaddedAxis each = axes.of[axis];
        const i64 outer = axis == 0 ? 0 : quotient(rest, each.out_size);
        i64 at = rest - outer * each.out_size - each.before;
        if (u64(at) >= u64(each.size)) {
            if constexpr (Config::mode == constant) {
                inside = false;
            } else {
                at = stand_in<Config::mode>(at, each.size);
            }
        }
        offset += at * each.stride;
        rest = outer;
    }
    Vector<Word, vec_size> values = {};
    if (inside) {
        values = load_vector<vec_size>(x + offset);
    } else if (filler) {
#pragma unroll
        for (int e = 0; e < vec_size; ++e) {
            values[e] = *filler;
            if constexpr (Config::stored_channels != Config::channels) {
                if (modulo(index * vec_size, Config::stored_channels) + e >= Config::channels) values[e] = 0;
            }
        }
    }
    store_global_vector(out + index * vec_size, values);
}
