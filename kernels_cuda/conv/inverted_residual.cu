// A whole inverted residual block on Hopper, for small images. A cluster takes a tile, and each of its blocks expands
// and filters one slice of the channels. That slice is then the block's share of the last convolution's K, and the
// blocks exchange their partial sums through shared memory.
#include "expansion.cuh"

// A piece is 32 outputs of 8 pixels: one vector for each lane of a warp. Blocks own pieces in turn, at most one for each
// warp. The owner adds the partial sums in a fixed order, so that results repeat.
template <class Config>
__global__ void __cluster_dims__(Config::cluster_blocks, 1, 1) __launch_bounds__(Config::threads, Config::resident_blocks)
    cluster_inverted_residual(const typename Config::T* image, const unsigned char* weights, const Geometry sizes,
                              const typename Config::First first, const typename Config::Second second,
                              const typename Config::Third third) {
    using T = typename Config::T;
    using Patch = ExpandedPatch<Config>;
    constexpr int blocks = Config::cluster_blocks, vectors = ceil_div(Config::stored_outputs, 32);
    const Patch patch(weights, sizes);
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int pixels = patch.rows * patch.columns, pieces = ceil_div(pixels, 8) * vectors;

    T* const filtered = patch.data + patch.plane_length * Config::slice;  // In planes, as the patch is.
    const auto chunk_at = [&](int pixel, int chunk) {
        return filtered + ((chunk / 4 * Config::filtered_length + pixel) * 4 + chunk % 4) * 8;
    };
    uint4* const partials = reinterpret_cast<uint4*>(filtered + Config::filtered_length * Config::slice);
    const auto place = [&](int piece, int sender) { return partials + (piece / blocks * blocks + sender) * 64 + lane; };
    __shared__ u64 arrived;
    if (threadIdx.x == 0) {
        mbarrier_init(&arrived, 1);
        mbarrier_expect(&arrived, ceil_div(pieces - int(patch.slice), blocks) * blocks * 1024);
        mbarrier_arrive(&arrived);
        publish_shared();
    }
    if (patch.first_channel + Config::slice > patch.channels) {  // Weights of zero alone would let a NaN in.
        for (u32 i = threadIdx.x; i < pixels * Patch::chunks; i += Config::threads)
            store_vector(chunk_at(i / Patch::chunks, i % Patch::chunks), Vector<T, 8>{});
    }
    copy_async_wait<0>();
    sync_cluster<blocks>();

    await_turn();
    patch.expand(image, first);
    const int mine = warp * blocks + patch.slice, my_channel = mine % vectors * 32 + lane % 4 * 8;
    const u32 my_index = mine / vectors * 8 + lane / 4, my_y = my_index / u32(patch.columns);
    const u32 my_pixel = patch.first_output + my_y * patch.out_width + (my_index - my_y * patch.columns);
    const bool stores = my_index < pixels && my_channel < Config::stored_outputs;
    typename Config::Third::Operands operands = {};
    if (stores) operands = third.load(my_pixel, my_channel);
    __syncthreads();
    patch.filter(second, [&](int y, int x, int chunk, const auto& results) {
        store_vector(chunk_at(y * patch.columns + x, chunk), results);
    });
    __syncthreads();

#pragma unroll 1
    for (int task = warp; task < ceil_div(pixels, 16) * vectors; task += Patch::warps) {
        const int first_pixel = task / vectors * 16, vector = task % vectors;
        float acc[4][4] = {};
#pragma unroll
        for (int plane = 0; plane < Patch::planes; ++plane) {
            Vector<u32, 4> rows[2];
#pragma unroll
            for (int lower = 0; lower < 2; ++lower) {
                const T* from = chunk_at(min(first_pixel + lower * 8 + lane / 4, pixels - 1), plane * 4 + lane % 4);
                rows[lower] = load_vector<4>(reinterpret_cast<const u32*>(from));
            }
            multiply_chunks<T, vectors>(acc, rows, patch.weights + patch.weight_bytes, plane, vector);
        }
#pragma unroll
        for (int lower = 0; lower < 2; ++lower) {
            const int piece = (first_pixel / 8 + lower) * vectors + vector;
            if (piece >= pieces) break;
            const auto halves = bit_cast<Vector<uint4, 2>>(outputs_of(acc, 0, lower));
            send_to_block(piece % blocks, place(piece, patch.slice), halves[0], &arrived);
            send_to_block(piece % blocks, place(piece, patch.slice) + 32, halves[1], &arrived);
        }
    }

    if (mine >= pieces) return;
    mbarrier_wait<true>(&arrived, 0);
    Vector<float, 8> total = {};
#pragma unroll
    for (int sender = 0; sender < blocks; ++sender) {
        const uint4* from = place(mine, sender);
        const auto partial = bit_cast<Vector<float, 8>>(Vector<uint4, 2>{from[0], from[32]});
#pragma unroll
        for (int e = 0; e < 8; ++e) total[e] += partial[e];
    }
    if (stores) third.store(my_pixel, my_channel, operands, total);
}
