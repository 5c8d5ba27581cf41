// NonMaxSuppression, with a block for each class of each image. It takes the candidates a chunk at a time, the best
// first, and stops at the limit. So its time follows the boxes that it must look at, and no table of pairs is made.
#include "prefix_sum.cuh"
#include "ranking.cuh"

struct alignas(16) Box {
    float top, left, bottom, right;
    __device__ __forceinline__ float area() const { return __fmul_rn(bottom - top, right - left); }
};

// The products are rounded on their own, so that a pair near the threshold goes the way it does on a CPU.
__device__ __forceinline__ bool overlap(const Box& a, const Box& b, float threshold) {
    const bool meet = a.top < b.bottom && b.top < a.bottom && a.left < b.right && b.left < a.right;
    if (!meet) return false;
    const Box both = {max(a.top, b.top), max(a.left, b.left), min(a.bottom, b.bottom), min(a.right, b.right)};
    return both.area() / (a.area() + b.area() - both.area()) > threshold;
}

template <bool Centred> __device__ __forceinline__ Box read_box(const float* first, i64 step) {
    const float a = first[0], b = first[step], c = first[2 * step], d = first[3 * step];
    if constexpr (Centred) return {a - c / 2, b - d / 2, a + c / 2, b + d / 2};
    return {scalar::smaller(a, c), scalar::smaller(b, d), scalar::larger(a, c), scalar::larger(b, d)};
}

struct Candidates {
    const float* boxes;
    i64 image_stride, box_stride, corner_stride;
    const float* scores;
    i64 scores_image_stride, class_stride, score_stride;
    i64 classes, size;
    const float *overlap_threshold, *score_threshold;
    const i64* count;
};

// Each class of each image has room for `limit`.
struct Survivors {
    Box* boxes;
    u32 *positions, *counts;
    i64 limit;
};

template <class Config> __global__ void __launch_bounds__(Config::threads)
    suppress(const Candidates in, const Survivors out) {
    await_turn();
    constexpr int threads = Config::threads, warps = threads / 32, chunk = threads;
    __shared__ u64 keys[chunk];
    __shared__ Box boxes[chunk];
    __shared__ u32 waiting, victims[32], beaten[warps], total_kept;
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const i64 image = quotient(blockIdx.x, in.classes), size = in_use(in.count, in.size);
    const i64 label = blockIdx.x - image * in.classes;
    const float* scores = in.scores + image * in.scores_image_stride + label * in.class_stride;
    const float threshold = in.overlap_threshold ? *in.overlap_threshold : 0.0f;
    const float floor = in.score_threshold ? *in.score_threshold : 0.0f;
    Box* kept_boxes = out.boxes + blockIdx.x * out.limit;

    u64 next_key = 0;
    const auto for_each_key = [&](auto visit) {
        for_each_element<threads>(scores, size, in.score_stride, [&](float score, u32 position) {
            const u64 key = key_of<true>(score, position);
            if ((!in.score_threshold || score > floor) && key >= next_key) visit(key);
        });
    };
    u32 kept = 0;
    for (bool has_more = true; has_more && kept < out.limit;) {
        if (threadIdx.x == 0) waiting = 0;
        __syncthreads();
        for_each_key([&](u64 key) {
            if (const u32 slot = atomicAdd(&waiting, 1u); slot < chunk) keys[slot] = key;
        });
        __syncthreads();
        const u32 left = waiting;
        const int taken = min(left, u32(chunk));
        has_more = left > chunk;
        if (has_more) select_best<threads>(keys, chunk, left, for_each_key);
        sort<threads>(keys, taken);
        if (has_more) next_key = keys[chunk - 1] + 1;
        if (threadIdx.x < taken) {
            const float* box = in.boxes + image * in.image_stride + u32(keys[threadIdx.x]) * in.box_stride;
            boxes[threadIdx.x] = read_box<Config::centred>(box, in.corner_stride);
        }
        __syncthreads();

        // Each lane has one of 32 candidates. The warps share the boxes to try against them: the kept ones, and these.
        for (int first = 0; first < taken && kept < out.limit; first += 32) {
            const int present = min(taken - first, 32);
            const Box own = boxes[first + min(lane, present - 1)];
            bool is_beaten = lane >= present;
            for (u32 i = warp; i < kept; i += warps) is_beaten |= overlap(own, kept_boxes[i], threshold);
            const u32 votes = __ballot_sync(~0u, is_beaten);
            if (lane == 0) beaten[warp] = votes;
            for (int other = warp; other < present; other += warps) {
                const u32 worse = __ballot_sync(~0u, lane > other && overlap(own, boxes[first + other], threshold));
                if (lane == 0) victims[other] = worse;
            }
            __syncthreads();
            if (warp == 0) {
                u32 alive = ~warp_reduce(lane < warps ? beaten[lane] : 0u, [](u32 a, u32 b) { return a | b; });
                u32 threats = __ballot_sync(~0u, lane < present && victims[lane] != 0);
                for (; (threats &= alive) != 0; threats &= threats - 1) alive &= ~victims[__ffs(threats) - 1];
                const u32 place = kept + __popc(alive & ((1u << lane) - 1));
                if ((alive >> lane & 1) && place < out.limit) {
                    kept_boxes[place] = own;
                    out.positions[blockIdx.x * out.limit + place] = u32(keys[first + lane]);
                }
                if (lane == 0) total_kept = min(i64(kept + __popc(alive)), out.limit);
            }
            __syncthreads();
            kept = total_kept;
        }
    }
    if (threadIdx.x == 0) out.counts[blockIdx.x] = kept;
}

// Writes each class's survivors after those of the classes before it. There is a block even if there is no class.
template <class Config> __global__ void __launch_bounds__(Config::threads)
    list_survivors(const Survivors in, i64 groups, i64 classes, i64* out, i64* count) {
    await_turn();
    const i64 own = blockIdx.x < groups ? in.counts[blockIdx.x] : 0;
    const bool is_last = blockIdx.x == gridDim.x - 1;
    if (own == 0 && !is_last) return;
    i64 earlier = 0, first;
    for (i64 other = threadIdx.x; other < blockIdx.x; other += Config::threads) earlier += in.counts[other];
    block_exclusive_sum<Config::threads>(earlier, first);
    for (i64 i = threadIdx.x; i < own; i += Config::threads) {
        i64* row = out + 3 * (first + i);
        row[0] = quotient(blockIdx.x, classes), row[1] = modulo(blockIdx.x, classes);
        row[2] = in.positions[blockIdx.x * in.limit + i];
    }
    if (is_last && threadIdx.x == 0) *count = first + own;
}
