// A pointwise convolution and the depthwise one after it. A block takes a slice of the channels between them for a tile
// of output pixels, so even a small image fills the GPU, and only the tile's halo is computed twice.
//
// The patch in shared memory is one plane for each 32 channels. Planes and rows have odd lengths, so that a pixel
// shares no bank with the one below it, nor with itself in the next plane.
#include "epilogue.cuh"
#include "fragments.cuh"

template <class Config> struct ExpandedPatch {
    using T = typename Config::T;
    static constexpr int planes = Config::slice / 32, chunks = Config::slice / 8, warps = Config::threads / 32;
    static constexpr int k_steps = ceil_div(Config::pixel_stride, 32);  // Each is two mmas deep.
    static constexpr int fragment_bytes = k_steps * planes * 2048;
    static constexpr int weight_bytes = fragment_bytes + Config::kernel_h * Config::kernel_w * Config::slice * 4;

    const unsigned char* weights;
    T* data;
    int first_channel, pitch;

    __device__ __forceinline__ T* at(int position, int chunk) const {
        return data + ((chunk / 4 * Config::plane_length + position) * 4 + chunk % 4) * 8;
    }

    // Expands `count` pixels of a rectangle that is `columns` wide. It starts at `first_pixel` of the batch, and at
    // `first_position` of the patch. A lane's A fragments come straight from memory, a chunk at a time.
    __device__ __forceinline__ void expand(const T* image, int width, int first_pixel, int first_position, u32 columns,
                                           int count, const typename Config::First& epilogue) const {
        constexpr int in_flight = Config::in_flight;
        const int lane = threadIdx.x % 32;
#pragma unroll 1
        for (int start = threadIdx.x / 32 * 16; start < count; start += warps * 16) {
            u32 pixels[2];
            int positions[2];
            typename Config::First::Operands operands[2][planes] = {};
#pragma unroll
            for (int lower = 0; lower < 2; ++lower) {
                const u32 index = min(start + lower * 8 + lane / 4, count - 1), y = index / columns;
                pixels[lower] = first_pixel + y * width + (index - y * columns);
                positions[lower] = first_position + y * pitch + (index - y * columns);
#pragma unroll
                for (int plane = 0; plane < planes; ++plane) {
                    const int channel = first_channel + plane * 32 + lane % 4 * 8;
                    if (channel < Config::channels) operands[lower][plane] = epilogue.load(pixels[lower], channel);
                }
            }
            float acc[planes * 4][4] = {};
#pragma unroll 1
            for (int first_step = 0; first_step < k_steps; first_step += in_flight) {
                Vector<u32, 4> rows[in_flight][2] = {};
#pragma unroll
                for (int i = 0; i < in_flight * 2; ++i) {
                    const int k = (first_step + i / 2) * 32 + lane % 4 * 8;
                    if (Config::pixel_stride % (in_flight * 32) == 0 || k < Config::pixel_stride) {
                        const T* from = image + u64(pixels[i % 2]) * Config::pixel_stride + k;
                        rows[i / 2][i % 2] = load_vector<4>(reinterpret_cast<const u32*>(from));
                    }
                }
#pragma unroll
                for (int i = 0; i < in_flight * 2; ++i) {
                    if (k_steps % in_flight != 0 && first_step + i / 2 >= k_steps) break;
                    const auto& [upper, lower] = rows[i / 2];
                    const u32 a[4] = {upper[i % 2 * 2], lower[i % 2 * 2], upper[i % 2 * 2 + 1], lower[i % 2 * 2 + 1]};
#pragma unroll
                    for (int pair = 0; pair < planes * 2; ++pair) {
                        const FragmentsB b(weights, (first_step * 2 + i) * planes * 2 + pair);
                        mma<T>(acc[pair * 2], a, b.fragments[0]);
                        mma<T>(acc[pair * 2 + 1], a, b.fragments[1]);
                    }
                }
            }
#pragma unroll
            for (int i = 0; i < planes * 2; ++i) {
                const int chunk = i / 2 * 4 + lane % 4, channel = first_channel + chunk * 8;
                if (start + i % 2 * 8 + lane / 4 >= count || channel >= Config::channels) continue;
                store_vector(at(positions[i % 2], chunk),
                             epilogue.apply(channel, operands[i % 2][i / 2], outputs_of(acc, i / 2, i % 2)));
            }
        }
    }

    // Filters the tile. A thread takes one chunk of channels, for `Run` neighbouring pixels at a time. Gives the sum
    // of all that it stored.
    template <int Run>
    __device__ __forceinline__ Vector<float, 8> filter(int first_pixel, int out_width, u32 rows, int columns,
                                                       const typename Config::Second& epilogue) const {
        constexpr int footprint = (Run - 1) * Config::stride_w + (Config::kernel_w - 1) * Config::dilation_w + 1;
        const int chunk = threadIdx.x % chunks, channel = first_channel + chunk * 8;
        const float* const all_taps = reinterpret_cast<const float*>(weights + fragment_bytes) + chunk * 4;
        const u32 runs = channel < Config::channels ? rows * ceil_div(columns, Run) : 0;
        Vector<float, 8> total = {};
#pragma unroll 1
        for (u32 run = threadIdx.x / chunks; run < runs; run += Config::threads / chunks) {
            const int across = run / rows, y = run - across * rows, x = across * Run;
            const u32 pixel = first_pixel + y * out_width + x;
            typename Config::Second::Operands operands[Run] = {};
#pragma unroll
            for (int i = 0; i < Run; ++i)
                if (x + i < columns) operands[i] = epilogue.load(pixel + i, channel);

            Vector<float, 8> acc[Run] = {};
#pragma unroll(Run == 1 && Config::kernel_h <= 3 ? 3 : 1)
            for (int tap_y = 0; tap_y < Config::kernel_h; ++tap_y) {
                const T* line = at((y * Config::stride_h + tap_y * Config::dilation_h) * pitch + x * Config::stride_w, chunk);
                Vector<float, 4> taps[Config::kernel_w][2];
#pragma unroll
                for (int i = 0; i < Config::kernel_w * 2; ++i)
                    taps[i / 2][i % 2] = load_vector<4>(all_taps + (tap_y * Config::kernel_w * 2 + i) * chunks * 4);
#pragma unroll
                for (int column = 0; column < footprint; ++column) {
                    const auto values = convert_vector<float>(load_vector<8>(line + column * 32));
#pragma unroll
                    for (int i = 0; i < Run; ++i) {
                        const int offset = column - i * Config::stride_w, tap = offset / Config::dilation_w;
                        if (offset < 0 || offset % Config::dilation_w != 0 || tap >= Config::kernel_w) continue;
#pragma unroll
                        for (int e = 0; e < 8; ++e) acc[i][e] = fmaf(values[e], taps[tap][e / 4][e % 4], acc[i][e]);
                    }
                }
            }
#pragma unroll
            for (int i = 0; i < Run; ++i) {
                if (x + i >= columns) break;
                const auto results = epilogue.apply(channel, operands[i], acc[i]);
                epilogue.put(pixel + i, channel, results);
                const auto stored = convert_vector<float>(results);
#pragma unroll
                for (int e = 0; e < 8; ++e) total[e] += stored[e];
            }
        }
        return total;
    }

    // Adds up the threads' totals, in a fixed order, for each channel of the slice.
    __device__ __forceinline__ void store_sums(float* sums, Vector<float, 8> total) const {
        __shared__ float by_warp[warps][Config::slice];
#pragma unroll
        for (int e = 0; e < 8; ++e) {
#pragma unroll
            for (int mask = chunks; mask < 32; mask *= 2) total[e] += shuffle_xor(total[e], mask);
            if (threadIdx.x % 32 < chunks) by_warp[threadIdx.x / 32][threadIdx.x % 32 * 8 + e] = total[e];
        }
        __syncthreads();
        if (threadIdx.x >= Config::slice || first_channel + threadIdx.x >= ceil_div(Config::channels, 8) * 8) return;
        float sum = 0.0f;
#pragma unroll
        for (int warp = 0; warp < warps; ++warp) sum += by_warp[warp][threadIdx.x];
        sums[first_channel + threadIdx.x] = sum;
    }
};

// `sums` is [tiles, padded channels], for the squeeze-and-excite that may follow.
template <class Config> __global__ void __launch_bounds__(Config::threads, Config::resident_blocks)
    expand_and_filter(const typename Config::T* image, const unsigned char* weights, i64 height, i64 width,
                      i64 out_height, i64 out_width, i64 pad_top, i64 pad_left, i64 tile_height, i64 tile_width,
                      float* sums, const typename Config::First first, const typename Config::Second second) {
    using Patch = ExpandedPatch<Config>;
    constexpr int slices = ceil_div(Config::channels, Config::slice);
    const u32 tile = blockIdx.x / slices, slice = blockIdx.x % slices;
    start_copying<Config::threads, Patch::weight_bytes>(dynamic_shared(), weights + u64(slice) * Patch::weight_bytes);
    copy_async_commit();

    const u32 tiles_w = ceil_div(u32(out_width), u32(tile_width)), tiles_h = ceil_div(u32(out_height), u32(tile_height));
    const u32 band = tile / tiles_w, batch = band / tiles_h;
    const int y = (band - batch * tiles_h) * int(tile_height), x = (tile - band * tiles_w) * int(tile_width);
    const int rows = min(int(tile_height), int(out_height) - y), columns = min(int(tile_width), int(out_width) - x);
    const int top = y * Config::stride_h - int(pad_top), left = x * Config::stride_w - int(pad_left);
    const int patch_height = (rows - 1) * Config::stride_h + (Config::kernel_h - 1) * Config::dilation_h + 1;
    const int patch_width = (columns - 1) * Config::stride_w + (Config::kernel_w - 1) * Config::dilation_w + 1;
    const Patch patch = {dynamic_shared(), reinterpret_cast<typename Config::T*>(dynamic_shared() + Patch::weight_bytes),
                         int(slice) * Config::slice, patch_width | 1};

    // The part of the patch that lies in the image. The rest is the padding's zeros.
    const int inner_top = max(top, 0), inner_rows = max(min(top + patch_height, int(height)) - inner_top, 0);
    const int inner_left = max(left, 0), inner_columns = max(min(left + patch_width, int(width)) - inner_left, 0);
    if (inner_rows < patch_height || inner_columns < patch_width) {
        for (int i = threadIdx.x; i < patch_height * patch.pitch * Patch::chunks; i += Config::threads)
            store_vector(patch.at(i / Patch::chunks, i % Patch::chunks), Vector<typename Config::T, 8>{});
    }
    copy_async_wait<0>();
    __syncthreads();

    await_turn();
    patch.expand(image, width, (batch * int(height) + inner_top) * int(width) + inner_left,
                 (inner_top - top) * patch.pitch + inner_left - left, inner_columns, inner_rows * inner_columns, first);
    __syncthreads();
    // Long runs share their loads, but leave threads idle in a small tile.
    const int first_pixel = (batch * int(out_height) + y) * int(out_width) + x;
    const auto total = rows * columns * Patch::chunks <= 2 * Config::threads
                           ? patch.template filter<1>(first_pixel, out_width, rows, columns, second)
                           : patch.template filter<Config::run>(first_pixel, out_width, rows, columns, second);
    if constexpr (Config::has_sums) patch.store_sums(sums + u64(tile) * (ceil_div(Config::channels, 8) * 8), total);
}
