// What every kernel uses: wide accesses, conversions and reductions.
#pragma once
#include "ptx.cuh"

__device__ __forceinline__ float infinity() { return __int_as_float(0x7f800000); }

template <class A, class B> __device__ __forceinline__ constexpr auto ceil_div(A a, B b) { return (a + b - 1) / b; }

// Every block of every kernel calls this once, before it touches any global memory but the model's constant weights.
// Until then the kernel before may still be running (see dependent.py). Pointers to other data are never `__restrict__`
// and never read with `__ldg`, as the compiler may move such a load above the wait.
__device__ __forceinline__ void await_turn() {
    await_previous_kernel();
    admit_next_kernel();  // Second, so that only one kernel runs ahead and holds multiprocessors idle.
}

// Moving a vector as whole words keeps the compiler from splitting the access by element.
template <int Bytes> struct WordOf;
template <> struct WordOf<1> { using Type = unsigned char; };
template <> struct WordOf<2> { using Type = unsigned short; };
template <> struct WordOf<4> { using Type = u32; };
template <> struct WordOf<8> { using Type = uint2; };
template <> struct WordOf<16> { using Type = uint4; };

// `from` must be aligned as a Vector<T, N> is.
template <int N, class T> __device__ __forceinline__ Vector<T, N> load_vector(const T* from) {
    using Word = typename WordOf<alignof(Vector<T, N>)>::Type;
    constexpr int count = sizeof(T) * N / sizeof(Word);
    Vector<Word, count> words;
#pragma unroll
    for (int i = 0; i < count; ++i) words.values[i] = reinterpret_cast<const Word*>(from)[i];
    return bit_cast<Vector<T, N>>(words);
}

template <class T, int N> __device__ __forceinline__ void store_vector(T* to, const Vector<T, N>& vector) {
    using Word = typename WordOf<alignof(Vector<T, N>)>::Type;
    constexpr int count = sizeof(T) * N / sizeof(Word);
    const auto words = bit_cast<Vector<Word, count>>(vector);
#pragma unroll
    for (int i = 0; i < count; ++i) reinterpret_cast<Word*>(to)[i] = words.values[i];
}

// The same for global memory alone, where it is sure to stay as wide.
template <class T, int N> __device__ __forceinline__ void store_global_vector(T* to, const Vector<T, N>& vector) {
    if constexpr (sizeof(vector) % 16 == 0) {
        constexpr int count = sizeof(vector) / 16;
        const auto words = bit_cast<Vector<uint4, count>>(vector);
#pragma unroll
        for (int i = 0; i < count; ++i) store_global16(reinterpret_cast<uint4*>(to) + i, words.values[i]);
    } else {
        store_vector(to, vector);
    }
}

// The whole block starts to copy whole chunks to shared memory. The caller commits.
template <int Threads, int Bytes>
__device__ __forceinline__ void start_copying(unsigned char* shared, const unsigned char* global) {
    static_assert(Bytes % 16 == 0);
#pragma unroll
    for (int first = 0; first < Bytes; first += Threads * 16) {
        const int at = first + threadIdx.x * 16;
        if (first + Threads * 16 <= Bytes || at < Bytes) copy_async16(shared + at, global + at, true);
    }
}

// By value, as NumPy's astype: floats round to nearest, and go to integers by dropping the fraction.
template <class To, class From> __device__ __forceinline__ To convert(From from) {
    if constexpr (is_same<To, From>) {
        return from;
    } else if constexpr (is_float16<From>) {
        return convert<To>(to_float(from));
    } else if constexpr (is_same<To, half> && is_same<From, double>) {
        return half_from_double(from);
    } else if constexpr (is_float16<To>) {
        return from_float<To>(static_cast<float>(from));
    } else {
        return static_cast<To>(from);
    }
}

template <class To, class From, int N>
__device__ __forceinline__ Vector<To, N> convert_vector(const Vector<From, N>& from) {
    if constexpr (is_float16<To> && is_same<From, float> && N % 2 == 0) {
        Vector<u32, N / 2> pairs;  // One instruction rounds two values.
#pragma unroll
        for (int i = 0; i < N / 2; ++i) pairs[i] = pack2<To>(from[2 * i], from[2 * i + 1]);
        return bit_cast<Vector<To, N>>(pairs);
    } else {
        Vector<To, N> to;
#pragma unroll
        for (int i = 0; i < N; ++i) to[i] = convert<To>(from[i]);
        return to;
    }
}

// Whether this block is the last of its column of the grid to get here. If so, it sees all that the others wrote.
__device__ __forceinline__ bool arrives_last(u32* arrivals) {
    __threadfence();
    __syncthreads();
    // The counter wraps to 0, ready for the next launch.
    const bool is_last = threadIdx.x == 0 && atomicInc(arrivals + blockIdx.x, gridDim.y - 1) == gridDim.y - 1;
    if (is_last) __threadfence();
    return __syncthreads_or(is_last);
}

struct Sum {
    template <class T> __device__ __forceinline__ T operator()(T a, T b) const { return a + b; }
};

// Ignores NaN, as fmaxf does.
struct Maximum {
    template <class T> __device__ __forceinline__ T operator()(T a, T b) const { return max(a, b); }
};

// Combines within each group of `Width` lanes, and gives all of them the result. The whole warp must call it.
template <int Width = 32, class T, class Combine> __device__ __forceinline__ T warp_reduce(T value, Combine combine) {
    static_assert(Width <= 32 && (Width & (Width - 1)) == 0);
#pragma unroll
    for (int mask = Width / 2; mask > 0; mask /= 2) value = combine(value, shuffle_xor(value, mask));
    return value;
}
