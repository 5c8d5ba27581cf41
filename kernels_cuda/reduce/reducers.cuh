// What each reduction computes. A reducer turns a number into a state (`of`), merges two states in either
// order (`merge`), and turns the state of `count` numbers into the result (`finish`).
#pragma once
#include "epilogue.cuh"

template <class Number> struct ReduceSum {
    using State = Number;
    static __device__ __forceinline__ State empty() { return 0; }
    static __device__ __forceinline__ State of(Number x, i64) { return x; }
    static __device__ __forceinline__ State merge(State a, State b) { return a + b; }
    static __device__ __forceinline__ Number finish(State state, i64) { return state; }
};

template <class Number> struct ReduceMean : ReduceSum<Number> {
    static __device__ __forceinline__ Number finish(Number total, i64 count) {
        return is_same<Number, i64> && count == 0 ? 0 : total / Number(count);
    }
};

template <class Number> struct ReduceL1 : ReduceSum<Number> {
    static __device__ __forceinline__ Number of(Number x, i64) { return x < 0 ? -x : x; }
};

template <class Number> struct ReduceSumSquare : ReduceSum<Number> {
    static __device__ __forceinline__ Number of(Number x, i64) { return x * x; }
};

struct ReduceL2 : ReduceSumSquare<float> {
    static __device__ __forceinline__ float finish(float total, i64) { return sqrtf(total); }
};

struct ReduceLogSum : ReduceSum<float> {
    static __device__ __forceinline__ float finish(float total, i64) { return logf(total); }
};

template <class Number> struct ReduceProd : ReduceSum<Number> {
    static __device__ __forceinline__ Number empty() { return 1; }
    static __device__ __forceinline__ Number merge(Number a, Number b) { return a * b; }
};

// `Bound` is the integer that loses to every other of the input's type.
template <class Number, bool Largest, i64 Bound> struct Extreme : ReduceSum<Number> {
    static __device__ __forceinline__ Number empty() {
        if constexpr (is_same<Number, i64>) {
            return Bound;
        } else {
            return Largest ? -infinity() : infinity();
        }
    }
    static __device__ __forceinline__ Number merge(Number a, Number b) {
        return Largest ? scalar::larger(a, b) : scalar::smaller(a, b);
    }
};

// NaN wins, as in NumPy.
template <class Number, bool Largest, bool Last> struct ArgExtreme {
    struct State {
        Number value;
        i64 position;  // -1 in the empty state.
    };
    static __device__ __forceinline__ State empty() { return {0, -1}; }
    static __device__ __forceinline__ State of(Number x, i64 position) { return {x, position}; }
    static __device__ __forceinline__ bool beats(Number a, Number b) {
        return (Largest ? a > b : a < b) || (a != a && b == b);
    }
    static __device__ __forceinline__ State merge(State a, State b) {
        const bool wins_tie = (b.position > a.position) == Last;
        const bool wins = beats(b.value, a.value) || (wins_tie && !beats(a.value, b.value));
        return a.position < 0 || (b.position >= 0 && wins) ? b : a;
    }
    static __device__ __forceinline__ i64 finish(State state, i64) { return state.position; }
};

struct ReduceLogSumExp {
    struct State {
        float peak, total;  // The total is of exp(x - peak).
    };
    static __device__ __forceinline__ State empty() { return {-infinity(), 0.0f}; }
    static __device__ __forceinline__ State of(float x, i64) { return {x, 1.0f}; }
    static __device__ __forceinline__ State merge(State a, State b) {
        // Equal peaks may be infinite, and their difference NaN.
        const float shrink = a.peak == b.peak ? 1.0f : expf(-fabsf(a.peak - b.peak));
        return a.peak > b.peak ? State{a.peak, a.total + b.total * shrink} : State{b.peak, b.total + a.total * shrink};
    }
    static __device__ __forceinline__ float finish(State state, i64) { return state.peak + logf(state.total); }
};

// The mean and the variance in one pass. Deviations are taken from running means, so nothing large cancels.
struct Welford {
    struct State {
        float count, mean, squared_deviations;
    };
    static __device__ __forceinline__ State empty() { return {}; }
    static __device__ __forceinline__ State of(float x, i64) { return {1.0f, x, 0.0f}; }
    static __device__ __forceinline__ State merge(State a, State b) {
        const float count = a.count + b.count, gap = b.mean - a.mean;
        const float shift = gap * (a.count == 0 ? 1.0f : __fdividef(b.count, count));
        return {count, a.mean + shift, a.squared_deviations + b.squared_deviations + a.count * shift * gap};
    }
    static __device__ __forceinline__ Vector<float, 2> finish(State state, i64 count) {
        return {{state.mean, state.squared_deviations / float(count)}};
    }
};
