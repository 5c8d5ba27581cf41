// For a node of a graph that has nothing to run at some size. It passes the order on, and holds no kernel back.
#include "common.cuh"

__device__ __forceinline__ void pass_turn() {
    admit_next_kernel();
    await_turn();
}

template <class Config> __global__ void idle(i64 unused) {
    pass_turn();
}

#if __CUDA_ARCH__ >= 900
template <class Config> __global__ void __cluster_dims__(Config::cluster_blocks, 1, 1) idle_cluster(i64 unused) {
    pass_turn();
}
#endif
