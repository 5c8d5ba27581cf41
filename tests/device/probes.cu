// Small correct kernels, for testing the seam and the shared headers.
#include "thread_group.cuh"

template <class Config> __global__ void __launch_bounds__(256) add(float* out, const float* in, i64 amount, i64 count) {
    const i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < count) out[i] = in[i] + amount;
}

struct Terms {
    i64 scale;
    i64 offsets[3];
};

template <class Config> __global__ void place(i64* out, Terms terms, i64 last) {
    const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    out[block] = terms.scale * (blockIdx.x * terms.offsets[0] + blockIdx.y * terms.offsets[1] + blockIdx.z * terms.offsets[2]) + last;
}

template <class Config> __global__ void reverse_through_shared(float* out, const float* in, i64 count) {
    float* staged = reinterpret_cast<float*>(dynamic_shared());
    for (int i = threadIdx.x; i < count; i += blockDim.x) staged[i] = in[i];
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += blockDim.x) out[i] = staged[count - 1 - i];
}

template <class Config> __global__ void halve(float* out, const float* in) { out[threadIdx.x] = in[threadIdx.x] * 0.5f; }

template <class Config> __global__ void convert_all(typename Config::To* out, const typename Config::From* in) {
    const int at = threadIdx.x * Config::width;
    store_vector(out + at, convert_vector<typename Config::To>(load_vector<Config::width>(in + at)));
}

template <class Config> __global__ void reductions(float* out, const float* in) {
    const int at = blockIdx.x * Config::threads + threadIdx.x;
    out[4 * at] = ThreadGroup<Config>::reduce(in[at], Sum());
    out[4 * at + 1] = ThreadGroup<Config>::reduce(in[at] * in[at], Sum());
    out[4 * at + 2] = ThreadGroup<Config>::reduce(in[at], Maximum());
    out[4 * at + 3] = warp_reduce<8>(in[at], Sum());
}

// The last block to finish adds up what all blocks wrote. out is: total, unused, counter, unused, partials.
template <class Config> __global__ void last_block_sums(float* out) {
    __shared__ bool last;
    if (threadIdx.x == 0) {
        store_vector(out + 4 + 4 * blockIdx.x, Vector<float, 4>{{float(blockIdx.x), 0, 0, 1}});
        __threadfence();
        last = atomicAdd(reinterpret_cast<u32*>(out + 2), 1u) == gridDim.x - 1;
    }
    __syncthreads();
    if (last && threadIdx.x < gridDim.x) {
        const float* partial = out + 4 + 4 * threadIdx.x;
        atomicAdd(out, load_coherent(partial) + load_coherent(reinterpret_cast<const Vector<float, 4>*>(partial))[3]);
    }
}

// out (16 x 8) = a (16 x depth) b^T (8 x depth), staged as a real main loop stages it.
template <class Config> __global__ void product(float* out, const char* a, const char* b, i64 steps) {
    __shared__ __align__(16) char tiles[2][24][32];
    const int lane = threadIdx.x;
    const auto stage = [&](int step) {
        const i64 along = 32 * step + lane % 2 * 16, row = lane / 2;
        copy_async16(&tiles[step % 2][row][lane % 2 * 16], a + row * steps * 32 + along, step < steps);
        if (row < 8) copy_async16(&tiles[step % 2][16 + row][lane % 2 * 16], b + row * steps * 32 + along, step < steps);
        copy_async_commit();
    };
    float d[4] = {};
    stage(0);
    for (int step = 0; step <= steps; ++step) {  // The last step multiplies zero fill.
        stage(step + 1);
        copy_async_wait<1>();
        __syncthreads();
        u32 left[4], right[4];
        load_matrices(left, &tiles[step % 2][lane % 16][lane / 16 * 16]);
        load_matrices(right, &tiles[step % 2][16 + lane % 8][lane / 8 % 2 * 16]);
        const u32 column[2] = {right[0], right[1]};
        mma<typename Config::T>(d, left, column);
        __syncthreads();
    }
    copy_async_wait<0>();
    for (int i = 0; i < 4; ++i) out[(lane / 4 + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2] = d[i];
}
