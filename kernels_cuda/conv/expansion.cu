#include "expansion.cuh"

// `sums` is [tiles, padded channels], for the squeeze-and-excite that may follow, or null.
template <class Config> __global__ void __launch_bounds__(Config::threads, Config::resident_blocks)
    expand_and_filter(const typename Config::T* image, const unsigned char* weights, const Geometry sizes,
                      const typename Config::First first, const typename Config::Second second, float* sums) {
    const ExpandedPatch<Config> patch(weights, sizes);
    copy_async_wait<0>();
    __syncthreads();
    await_turn();
    patch.expand(image, first);
    __syncthreads();
    Vector<float, 8> total = {};
    patch.filter(second, [&](int y, int x, int chunk, const auto& results) {
        second.put(u32(patch.first_output + y * patch.out_width + x), patch.first_channel + chunk * 8, results);
        if (!sums) return;
        const auto stored = convert_vector<float>(results);
#pragma unroll
        for (int e = 0; e < 8; ++e) total[e] += stored[e];
    });
    if (sums) patch.store_sums(sums + u64(patch.tile) * (ceil_div(patch.channels, 8) * 8), total);
}
