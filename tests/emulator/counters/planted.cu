// Accesses whose cost is known. Each kernel runs as one warp, and a lane's place is its index times Config::stride.
#include "common.cuh"

template <class Config> __global__ void reads_shared(float* out) {
    __shared__ float words[32 * 33];
    out[threadIdx.x] = words[threadIdx.x * Config::stride];
}

template <class Config> __global__ void writes_shared_vectors(float*) {
    store_vector(reinterpret_cast<float*>(dynamic_shared()) + threadIdx.x * 4 * Config::stride, Vector<float, 4>{});
}

template <class Config> __global__ void loads_matrices(float*) {
    u32 fragment[4];
    load_matrices(fragment, dynamic_shared() + threadIdx.x * 16 * Config::stride);
}

template <class Config> __global__ void copies(float* from) {
    for (int stage = 0; stage < 2; ++stage) {
        const int chunk = threadIdx.x * Config::stride;
        copy_async16(dynamic_shared() + 16 * chunk, from + 4 * chunk, true);
    }
    copy_async_commit();
    copy_async_wait<0>();
}

template <class Config> __global__ void writes_global(float* out) { out[threadIdx.x * Config::stride] = 1; }

// Taken in each lane's own order, these stores would look scattered.
template <class Config> __global__ void skips_iterations(float* out) {
    for (int row = 0; row < 4; ++row) {
        if (threadIdx.x / 8 != row) out[row * 32 + threadIdx.x % 8] = 1;
    }
}

template <class Config> __global__ void writes_in_a_cluster(float* out) {
    out[blockIdx.x * 32 + threadIdx.x] = 1;
    sync_cluster<2>();
}
