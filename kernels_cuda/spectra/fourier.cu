// Fourier transforms of any length, with a block for each signal. A length with small factors takes Stockham's FFT,
// and any other takes Bluestein's convolution.
#include "indexer.cuh"

struct alignas(8) Complex {
    float real, imaginary;
    __device__ __forceinline__ Complex conjugate() const { return {real, -imaginary}; }
    __device__ __forceinline__ Complex operator*(Complex other) const {
        return {real * other.real - imaginary * other.imaginary, real * other.imaginary + imaginary * other.real};
    }
};

// The root of unity that lies `part / whole` of a turn clockwise.
__device__ __forceinline__ Complex turn(u32 part, u32 whole) {
    Complex root;
    sincospif(-2.0f * part / whole, &root.imaginary, &root.real);
    return root;
}

// Transforms `data`, and leaves it pointing at the result. A thread makes whole outputs, so any radix will do.
template <int Threads>
__device__ __forceinline__ void transform(Complex*& data, Complex*& spare, const Complex* roots, u32 length) {
    __syncthreads();
    for (u32 done = 1, rest = length; rest > 1;) {
        u32 radix = rest % 4 == 0 ? 4 : 2;
        while (rest % radix) ++radix;
        rest /= radix;
        const u32 span = done * radix, stride = done * rest;
        for (u32 i = threadIdx.x; i < length; i += Threads) {
            const u32 group = i / span, phase = i - group * span;
            const Complex* terms = data + group * done + phase % done;
            Complex sum = terms[0];
            for (u32 term = 1, root = 0; term < radix; ++term) {
                root += phase * rest;
                if (root >= length) root -= length;
                const Complex turned = terms[term * stride] * roots[root];
                sum.real += turned.real, sum.imaginary += turned.imaginary;
            }
            spare[i] = sum;
        }
        __syncthreads();
        Complex* const result = spare;
        spare = data, data = result, done = span;
    }
}

// The length that is really transformed (see `_padded_length` in fourier.py).
template <int LargestRadix> __device__ __forceinline__ u32 padded_length(u32 length) {
    u32 rest = length;
    for (u32 factor = 2; factor <= LargestRadix; ++factor) {
        while (rest % factor == 0) rest /= factor;
    }
    return rest == 1 ? length : 1u << (32 - __clz(2 * length - 2));
}

template <class Config> struct Signals {
    const typename Config::T *x, *window;
    typename Config::T* out;
    Indexer<Config::rank, 2> indexer;  // Gives offsets in the input and the output.
    i64 count, given, length, bins, step, part_step, window_step, out_step;

    // An inverse transform is the conjugate of the conjugate's transform.
    __device__ __forceinline__ Complex read(i64 offset, u32 i) const {
        const bool is_mirrored = Config::inverse && Config::onesided && i > length / 2;
        if (is_mirrored) i = length - i;
        if (i >= given) return {};
        const auto* element = x + offset + i * step;
        const float weight = window ? to_float(window[i * window_step]) : 1.0f;
        const Complex z = {to_float(*element) * weight, Config::is_complex ? to_float(element[part_step]) * weight : 0};
        return Config::inverse != is_mirrored ? z.conjugate() : z;
    }

    __device__ __forceinline__ void write(i64 offset, u32 i, Complex z) const {
        auto* element = out + offset + i * out_step;
        if (Config::inverse) z = {z.real / length, -z.imaginary / length};
        element[0] = convert<typename Config::T>(z.real);
        if (!(Config::inverse && Config::onesided)) element[1] = convert<typename Config::T>(z.imaginary);
    }
};

// A length that fits in shared memory is the constant `shared_length`, and has only small factors.
template <class Config> __global__ void __launch_bounds__(Config::threads)
    fourier(const Signals<Config> signals, Complex* scratch, i64 room) {
    await_turn();
    constexpr int threads = Config::threads;
    constexpr bool is_shared = Config::shared_length > 0;
    __shared__ Complex shared[is_shared ? 3 * Config::shared_length : 1];
    const u32 length = is_shared ? Config::shared_length : signals.length;
    const u32 padded = is_shared ? length : padded_length<Config::largest_radix>(length);
    Complex* const roots = is_shared ? shared : scratch + blockIdx.x * room;
    Complex *data = roots + padded, *spare = data + padded, *filter = nullptr;
    for (u32 i = threadIdx.x; i < padded; i += threads) roots[i] = turn(i, padded);
    const auto chirp = [&](u32 i) { return turn(u64(i) * i % (2 * length), 2 * length); };
    if (padded != length) {
        filter = spare + padded;
        for (u32 i = threadIdx.x; i < padded; i += threads) {
            const u32 distance = min(i, padded - i);
            filter[i] = distance < length ? chirp(distance).conjugate() : Complex{};
        }
        transform<threads>(filter, spare, roots, padded);
    }
    for (i64 signal = blockIdx.x; signal < signals.count; signal += gridDim.x) {
        const auto offsets = signals.indexer.offsets(signal);
        for (u32 i = threadIdx.x; i < padded; i += threads) {
            const Complex z = i < length ? signals.read(offsets[0], i) : Complex{};
            data[i] = filter ? z * chirp(i) : z;
        }
        transform<threads>(data, spare, roots, padded);
        if (filter) {
            for (u32 i = threadIdx.x; i < padded; i += threads) data[i] = (data[i] * filter[i]).conjugate();
            transform<threads>(data, spare, roots, padded);
        }
        for (u32 i = threadIdx.x; i < signals.bins; i += threads) {
            const Complex z = data[i];
            signals.write(offsets[1], i, filter ? Complex{z.real / padded, -z.imaginary / padded} * chirp(i) : z);
        }
    }
}
