// A warpgroup's product of ones, with the fault that `Config::fault` names.
#include "warpgroup.cuh"

enum class Fault {
    none, skips_the_reset, skips_the_proxy_fence, awaits_the_wrong_phase, awaits_twice, never_awaits,
    overwrites_an_operand, skips_the_wgmma_fence, never_waits, reads_sums_early, expects_no_bytes, leaves_one_running,
};

template <class Config> __global__ void planted(float* out, const uint4* rows) {
    constexpr Fault fault = Config::fault;
    __shared__ u64 arrivals;
    unsigned char *a = swizzled_shared(), *b = a + 64 * 128;
    if (threadIdx.x == 0) {
        if (fault != Fault::skips_the_reset) mbarrier_init(&arrivals, 1);
        if (fault != Fault::expects_no_bytes) mbarrier_expect(&arrivals, 32 * 128);
        copy_bulk(b, rows, 32 * 128, &arrivals);
        mbarrier_arrive(&arrivals);
    }
    for (int chunk = threadIdx.x; chunk < 64 * 8; chunk += 128) copy_async16(a + 16 * chunk, rows + chunk, true);
    copy_async_commit();
    copy_async_wait<0>();
    if (fault != Fault::skips_the_proxy_fence) publish_shared();
    __syncthreads();
    if (fault != Fault::never_awaits) mbarrier_wait(&arrivals, fault == Fault::awaits_the_wrong_phase);
    if (fault == Fault::awaits_twice) mbarrier_wait(&arrivals, 1);
    float sums[4][4] = {};
    if (fault != Fault::skips_the_wgmma_fence) warpgroup_begin();
    warpgroup_mma<half>(sums, matrix_descriptor(a), matrix_descriptor(b), 1);
    warpgroup_commit();
    if (fault == Fault::overwrites_an_operand) b[0] = 7;
    const float early = sums[0][0];
    if (fault != Fault::never_waits) warpgroup_wait<fault == Fault::leaves_one_running>();
    out[threadIdx.x] = fault == Fault::reads_sums_early ? early : sums[0][0];
}
