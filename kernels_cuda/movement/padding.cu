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

// The axes are in the output's storage order, and the last counts runs of `lanes` elements.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    pad(const typename Config::Word* x, const typename Config::Word* filler, typename Config::Word* out, i64 runs,
        const PaddedAxes<Config::rank> axes) {
    using Word = typename Config::Word;
    constexpr int lanes = Config::lanes;
    const i64 index = thread_in_grid<Config::threads>();
    if (index >= runs) return;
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
    Vector<Word, lanes> run = {};
    if (inside) {
        run = load_vector<lanes>(x + offset);
    } else if (filler) {
#pragma unroll
        for (int lane = 0; lane < lanes; ++lane) {
            run[lane] = *filler;
            if constexpr (Config::stored_channels != Config::channels) {
                if (modulo(index * lanes, Config::stored_channels) + lane >= Config::channels) run[lane] = 0;
            }
        }
    }
    store_global_vector(out + index * lanes, run);
}
