// attention.cu on Hopper, with the GEMM's pipeline: persistent blocks, a warpgroup that fills a ring, and two that
// multiply with wgmma. Each of those takes 64 queries, and runs one tile's softmax during the last tile's P V.
#include "online_softmax.cuh"
#include "warpgroup.cuh"

#if __CUDA_ARCH__ == 900
constexpr int tile_queries = 128, consumer_warps = 8;

// Slots of `Rows` rows of a head, in swizzled panels of 64 columns. Each side counts the slots that it has used.
template <class Config, int Rows, int Slots> struct HeadRing {
    using T = typename Config::T;
    static constexpr int panel_bytes = Rows * 128, slot_bytes = Config::panels * panel_bytes, bytes = Slots * slot_bytes;
    struct Barriers {
        u64 full[Slots], empty[Slots];
    };
    unsigned char* const start;
    Barriers& barriers;

    __device__ __forceinline__ void init() const {
        for (int slot = 0; slot < Slots; ++slot) {
            mbarrier_init(barriers.full + slot, 128);
            mbarrier_init(barriers.empty + slot, consumer_warps);
        }
    }

    // Each thread copies one chunk of every 16th row. All that lies outside the matrix becomes zero.
    template <int Width> __device__ __forceinline__ void fill(u32 nth, const T* first_row, i64 row_stride, i64 rows) const {
        const int thread = threadIdx.x % 128, my_row = thread / 8, my_chunk = thread % 8, inside = min(rows, (i64)Rows);
        unsigned char* const to = start + nth % Slots * slot_bytes + my_row * 128 + (my_chunk ^ my_row % 8) * 16;
        if (nth >= Slots) mbarrier_wait(barriers.empty + nth % Slots, (nth / Slots - 1) % 2);
        const T* from = first_row + my_row * row_stride + my_chunk * 8;
#pragma unroll
        for (int pass = 0; pass < Rows / 16; ++pass, from += 16 * row_stride) {
#pragma unroll
            for (int panel = 0; panel < ceil_div(Width, 64); ++panel) {
                const bool valid = my_row + pass * 16 < inside && panel * 64 + my_chunk * 8 < Width;
                copy_async16(to + panel * panel_bytes + pass * 16 * 128, valid ? from + panel * 64 : first_row, valid);
            }
        }
        mbarrier_arrive_after_copies(barriers.full + nth % Slots);
    }

    // Gives the slot's descriptor.
    __device__ __forceinline__ u64 await(u32 nth) const {
        mbarrier_wait(barriers.full + nth % Slots, nth / Slots % 2);
        publish_shared();
        return matrix_descriptor(start) + nth % Slots * (slot_bytes / 16);
    }

    __device__ __forceinline__ void release(u32 nth) const {
        if (threadIdx.x % 32 == 0) mbarrier_arrive(barriers.empty + nth % Slots);
    }
};

template <class Config> struct Pipeline {
    using T = typename Config::T;
    using QueryRing = HeadRing<Config, tile_queries, 2>;
    using KeyRing = HeadRing<Config, Config::keys, Config::slots>;  // Keys and values take its slots in turn.
    struct Tile {
        Head head;
        i64 first_query;
        int steps;
    };

    const Attention<Config>& problem;
    const u32 all_heads, tiles_per_head;
    const QueryRing queries;
    const KeyRing keys;

    // Tiles that run together share their keys, but causal ones differ in length, and the longest go first.
    __device__ __forceinline__ Tile tile(u32 index) const {
        const u32 head = Config::is_causal ? index % all_heads : index / tiles_per_head;
        const u32 place = Config::is_causal ? tiles_per_head - 1 - index / all_heads : index % tiles_per_head;
        const i64 first = i64(place) * tile_queries;
        return {problem.head(head), first, int(ceil_div(problem.keys_seen_before(first + tile_queries), Config::keys))};
    }

    __device__ __forceinline__ void produce() const {
        const auto &q = problem.q, &k = problem.k, &v = problem.v;
        await_turn();
        for (u32 index = blockIdx.x, nth = 0, slot = 0; index < all_heads * tiles_per_head; index += gridDim.x, ++nth) {
            const auto [head, first_query, steps] = tile(index);
            queries.template fill<Config::qk_head_dim>(nth, q.matrix(head.batch, head.index) + first_query * q.row_stride,
                                                       q.row_stride, problem.query_count - first_query);
            const T *key = k.matrix(head.batch, head.of_keys), *value = v.matrix(head.batch, head.of_keys);
#pragma unroll 1
            for (int step = 0; step < steps; ++step) {
                const i64 left = problem.key_count - i64(step) * Config::keys;
                keys.template fill<Config::qk_head_dim>(slot++, key, k.row_stride, left);
                keys.template fill<Config::v_head_dim>(slot++, value, v.row_stride, left);
                key += Config::keys * k.row_stride, value += Config::keys * v.row_stride;
            }
        }
        copy_async_commit();
        copy_async_wait<0>();
    }

    // Descriptors count chunks.
    static __device__ __forceinline__ void start_qk(float (&scores)[Config::keys / 8][4], u64 q, u64 k) {
        warpgroup_begin();
#pragma unroll
        for (int chunk = 0; chunk < ceil_div(Config::qk_head_dim, 8); chunk += 2) {
            warpgroup_mma<T>(scores, q + chunk / 8 * (QueryRing::panel_bytes / 16) + chunk % 8,
                             k + chunk / 8 * (KeyRing::panel_bytes / 16) + chunk % 8, chunk);
        }
        warpgroup_commit();
    }

    template <int MmasN>
    static __device__ __forceinline__ void start_pv(float (&acc)[MmasN][4], const u32 (&p)[Config::keys / 16][4], u64 v) {
        pin_registers(acc);
        warpgroup_begin();
#pragma unroll
        for (int part = 0; part < Config::keys / 16; ++part) {
#pragma unroll
            for (int panel = 0; panel < MmasN / 8; ++panel)
                warpgroup_mma_by_columns<T>(acc + 8 * panel, p[part], v + panel * (KeyRing::panel_bytes / 16) + part * 128);
        }
        warpgroup_commit();
    }

    __device__ __forceinline__ void consume(u32 warpgroup) const {
        await_previous_kernel();
        for (u32 index = blockIdx.x, nth = 0, slot = 0; index < all_heads * tiles_per_head; index += gridDim.x, ++nth) {
            const auto [head, first_query, steps] = tile(index);
            OnlineSoftmax<Config, ceil_div(Config::v_head_dim, 64) * 64> rows = {problem, head, first_query};
            float scores[Config::keys / 8][4];
            u32 weights[Config::keys / 16][4];
            const auto pack = [&] {
#pragma unroll
                for (int i = 0; i < Config::keys / 16; ++i) pack_weights<T>(weights[i], scores[2 * i], scores[2 * i + 1]);
            };

            auto mask = rows.load_mask(0);
            const u64 q = queries.await(nth) + warpgroup * 64 * 8;
            start_qk(scores, q, keys.await(slot));
            warpgroup_wait<0>();
            pin_registers(scores);
            keys.release(slot++);
            rows.weigh(scores, mask);
            pack();
#pragma unroll 1
            for (int step = 1; step < steps; ++step, slot += 2) {
                mask = rows.load_mask(i64(step) * Config::keys);
                const u64 v = keys.await(slot);
                start_qk(scores, q, keys.await(slot + 1));
                start_pv(rows.acc, weights, v);
                warpgroup_wait<1>();
                pin_registers(scores);
                keys.release(slot + 1);
                const auto factors = rows.weigh(scores, mask);
                warpgroup_wait<0>();
                pin_registers(rows.acc);
                keys.release(slot);
                rows.rescale(factors);
                pack();
            }
            queries.release(nth);
            start_pv(rows.acc, weights, keys.await(slot));
            warpgroup_wait<0>();
            pin_registers(rows.acc);
            keys.release(slot++);
            rows.store();
        }
    }
};

// There must be at least one key.
template <class Config> __global__ void __launch_bounds__(32 * consumer_warps + 128, 1)
    hopper_attention(const Attention<Config> problem, i64 batch) {
    using Queries = typename Pipeline<Config>::QueryRing;
    using Keys = typename Pipeline<Config>::KeyRing;
    struct Barriers {
        typename Queries::Barriers queries;
        typename Keys::Barriers keys;
    };
    static_assert(sizeof(Barriers) <= 256 && Config::slots >= 3);
    unsigned char* const start = swizzled_shared();
    auto& barriers = *reinterpret_cast<Barriers*>(start + Queries::bytes + Keys::bytes);
    const Pipeline<Config> pipeline = {problem, u32(batch * problem.heads), u32(ceil_div(problem.query_count, tile_queries)),
                                       {start, barriers.queries}, {start + Queries::bytes, barriers.keys}};
    if (threadIdx.x == 0) pipeline.queries.init(), pipeline.keys.init();
    __syncthreads();

    // The shuffle shows the compiler that a warp's lanes agree.
    const u32 warpgroup = __shfl_sync(0xffffffffu, threadIdx.x / 128, 0);
    if (warpgroup < consumer_warps / 4) {
        grow_registers<224>();
        pipeline.consume(warpgroup);
    } else {
        shrink_registers<56>();
        pipeline.produce();
    }
}
#endif
