// A pointwise convolution and the depthwise one after it. A block takes a slice of the channels between them for a tile
// of output pixels, so even a small image fills the GPU, and only the tile's halo is computed twice.
//
// The patch in shared memory is one plane for each 32 channels. Planes and rows have odd lengths, so that a pixel
// shares no bank with the one below it, nor with itself in the next plane.
#pragma once
#include "epilogue.cuh"
#include "fragments.cuh"

// Adds 32 of K, for two rows of which each lane has a chunk. The weights have `Vectors` times 32 outputs.
template <class T, int Vectors, int Tiles>
__device__ __forceinline__ void multiply_chunks(float (&acc)[Tiles][4], const Vector<u32, 4> (&rows)[2],
                                                const unsigned char* weights, int step, int first_vector) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
        const u32 a[4] = {rows[0][i * 2], rows[1][i * 2], rows[0][i * 2 + 1], rows[1][i * 2 + 1]};
#pragma unroll
        for (int pair = 0; pair < Tiles / 2; ++pair) {
            const FragmentsB b(weights, ((step * 2 + i) * Vectors + first_vector) * 2 + pair);
            mma<T>(acc[pair * 2], a, b.fragments[0]);
            mma<T>(acc[pair * 2 + 1], a, b.fragments[1]);
        }
    }
}

struct Geometry {
    i64 height, width, out_height, out_width, pad_top, pad_left, tile_height, tile_width;
    i64 stride_h, channels, pixel_stride, packed_bytes, plane_length;  // Fixed, but layers then share a kernel.
};

template <class Config> struct ExpandedPatch {
    using T = typename Config::T;
    static constexpr int planes = Config::slice / 32, chunks = Config::slice / 8, warps = Config::threads / 32;

    const Geometry& sizes;
    const int channels = sizes.channels, pixel_stride = sizes.pixel_stride, plane_length = sizes.plane_length;
    const int stride_h = sizes.stride_h, k_steps = ceil_div(u32(pixel_stride), 32);  // Each is two mmas deep.
    const int fragment_bytes = k_steps * planes * 2048;
    const int weight_bytes = fragment_bytes + Config::kernel_h * Config::kernel_w * Config::slice * 4;
    const unsigned char* const weights = dynamic_shared();
    T* const data = reinterpret_cast<T*>(dynamic_shared() + int(sizes.packed_bytes));
    const u32 slices = ceil_div(u32(channels), Config::slice), tile = blockIdx.x / slices, slice = blockIdx.x % slices;
    const int first_channel = slice * Config::slice;
    int width, out_width, pitch;
    int first_output, rows, columns;  // Of the tile. Pixels count through the batch.
    int first_input, first_position, inputs, input_columns;  // Of the part of the patch that lies in the image.

    // Starts on the slice's weights, and writes the padding's zeros.
    __device__ __forceinline__ ExpandedPatch(const unsigned char* packed, const Geometry& sizes)
        : sizes(sizes), width(sizes.width), out_width(sizes.out_width) {
        for (int at = threadIdx.x * 16; at < int(sizes.packed_bytes); at += Config::threads * 16)
            copy_async16(dynamic_shared() + at, packed + slice * sizes.packed_bytes + at, true);
        copy_async_commit();
        const int height = sizes.height, out_height = sizes.out_height;
        const u32 tile_height = sizes.tile_height, tile_width = sizes.tile_width;
        const u32 tiles_w = ceil_div(u32(out_width), tile_width), tiles_h = ceil_div(u32(out_height), tile_height);
        const u32 band = tile / tiles_w, batch = band / tiles_h;
        const int y = (band - batch * tiles_h) * tile_height, x = (tile - band * tiles_w) * tile_width;
        first_output = (batch * out_height + y) * out_width + x;
        rows = min(int(tile_height), out_height - y), columns = min(int(tile_width), out_width - x);

        const int top = y * stride_h - int(sizes.pad_top), left = x * Config::stride_w - int(sizes.pad_left);
        const int patch_height = (rows - 1) * stride_h + (Config::kernel_h - 1) * Config::dilation_h + 1;
        const int patch_width = (columns - 1) * Config::stride_w + (Config::kernel_w - 1) * Config::dilation_w + 1;
        const int inner_top = max(top, 0), inner_left = max(left, 0);
        pitch = patch_width | 1;
        first_input = (batch * height + inner_top) * width + inner_left;
        first_position = (inner_top - top) * pitch + inner_left - left;
        input_columns = max(min(left + patch_width, width) - inner_left, 0);
        inputs = max(min(top + patch_height, height) - inner_top, 0) * input_columns;
        if (inputs < patch_height * patch_width) {
            for (u32 i = threadIdx.x; i < patch_height * pitch * chunks; i += Config::threads)
                store_vector(at(i / chunks, i % chunks), Vector<T, 8>{});
        }
    }

    __device__ __forceinline__ T* at(int position, int chunk) const {
        return data + ((chunk / 4 * plane_length + position) * 4 + chunk % 4) * 8;
    }

    // A warp takes 16 pixels at a time, for a few planes. Its A fragments come straight from memory, a chunk to a lane.
    __device__ __forceinline__ void expand(const T* image, const typename Config::First& epilogue) const {
        constexpr int in_flight = Config::in_flight, together = Config::planes_together, parts = planes / together;
        const int lane = threadIdx.x % 32, first_plane = threadIdx.x / 32 % parts * together;
        if (first_channel + first_plane * 32 >= channels) return;
#pragma unroll 1
        for (int start = threadIdx.x / 32 / parts * 16; start < inputs; start += warps / parts * 16) {
            u32 pixels[2];
            int positions[2];
            typename Config::First::Operands operands[2][together] = {};
#pragma unroll
            for (int lower = 0; lower < 2; ++lower) {
                const u32 index = min(start + lower * 8 + lane / 4, inputs - 1), y = index / u32(input_columns);
                pixels[lower] = first_input + y * width + (index - y * input_columns);
                positions[lower] = first_position + y * pitch + (index - y * input_columns);
#pragma unroll
                for (int plane = 0; plane < together; ++plane) {
                    const int channel = first_channel + (first_plane + plane) * 32 + lane % 4 * 8;
                    if (channel < channels) operands[lower][plane] = epilogue.load(pixels[lower], channel);
                }
            }
            float acc[together * 4][4] = {};
#pragma unroll 1
            for (int first_step = 0; first_step < k_steps; first_step += in_flight) {
                Vector<u32, 4> chunks_of_a[in_flight][2] = {};
#pragma unroll
                for (int i = 0; i < in_flight * 2; ++i) {
                    const int k = first_step * 32 + lane % 4 * 8;
                    const T* from = image + (u64(pixels[i % 2]) * u32(pixel_stride) + u32(k));
                    if (i / 2 * 32 < pixel_stride - k)
                        chunks_of_a[i / 2][i % 2] = load_vector<4>(reinterpret_cast<const u32*>(from + i / 2 * 32));
                }
#pragma unroll
                for (int i = 0; i < in_flight; ++i) {
                    if (first_step + i < k_steps)
                        multiply_chunks<T, planes>(acc, chunks_of_a[i], weights, first_step + i, first_plane);
                }
            }
#pragma unroll
            for (int i = 0; i < together * 2; ++i) {
                const int chunk = (first_plane + i / 2) * 4 + lane % 4, channel = first_channel + chunk * 8;
                if (start + i % 2 * 8 + lane / 4 >= inputs || channel >= channels) continue;
                store_vector(at(positions[i % 2], chunk),
                             epilogue.apply(channel, operands[i % 2][i / 2], outputs_of(acc, i / 2, i % 2)));
            }
        }
    }

    // Calls `keep(y, x, chunk, results)` for all of the tile. Long runs share their loads, but leave threads idle.
    template <class Keep> __device__ __forceinline__ void filter(const typename Config::Second& epilogue, Keep keep) const {
        if (Config::run == 1 || rows * columns * chunks <= 2 * Config::threads) filter_runs<1>(epilogue, keep);
        else filter_runs<Config::run>(epilogue, keep);
    }

    // A thread takes one chunk of channels, for `Run` neighbouring pixels at a time.
    template <int Run, class Keep>
    __device__ __forceinline__ void filter_runs(const typename Config::Second& epilogue, Keep keep) const {
        constexpr int footprint = (Run - 1) * Config::stride_w + (Config::kernel_w - 1) * Config::dilation_w + 1;
        const int chunk = threadIdx.x % chunks, channel = first_channel + chunk * 8;
        const float* const all_taps = reinterpret_cast<const float*>(weights + fragment_bytes) + chunk * 4;
        const u32 runs = channel < channels ? rows * ceil_div(columns, Run) : 0;
#pragma unroll 1
        for (u32 run = threadIdx.x / chunks; run < runs; run += Config::threads / chunks) {
            const int across = run / u32(rows), y = run - across * rows, x = across * Run;
            const u32 pixel = first_output + y * out_width + x;
            typename Config::Second::Operands operands[Run] = {};
#pragma unroll
            for (int i = 0; i < Run; ++i)
                if (x + i < columns) operands[i] = epilogue.load(pixel + i, channel);

            Vector<float, 8> acc[Run] = {};
#pragma unroll(Run == 1 && Config::kernel_h <= 3 ? 3 : 1)
            for (int tap_y = 0; tap_y < Config::kernel_h; ++tap_y) {
                const T* line = at((y * stride_h + tap_y * Config::dilation_h) * pitch + x * Config::stride_w, chunk);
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
            for (int i = 0; i < Run; ++i)
                if (x + i < columns) keep(y, x + i, chunk, epilogue.apply(channel, operands[i], acc[i]));
        }
    }

    // Adds up the threads' totals, in a fixed order, for each channel of the slice.
    __device__ __forceinline__ void store_sums(float* sums, Vector<float, 8> total) const {
        __shared__ Vector<float, 4> by_warp[warps][2][chunks];
#pragma unroll
        for (int e = 0; e < 8; ++e) {
#pragma unroll
            for (int mask = chunks; mask < 32; mask *= 2) total[e] += shuffle_xor(total[e], mask);
        }
        if (const int lane = threadIdx.x % 32; lane < chunks) {
            by_warp[threadIdx.x / 32][0][lane] = {total[0], total[1], total[2], total[3]};
            by_warp[threadIdx.x / 32][1][lane] = {total[4], total[5], total[6], total[7]};
        }
        __syncthreads();
        if (threadIdx.x >= Config::slice || first_channel + threadIdx.x >= ceil_div(channels, 8) * 8) return;
        float sum = 0.0f;
#pragma unroll
        for (int warp = 0; warp < warps; ++warp) sum += by_warp[warp][threadIdx.x / 4 % 2][threadIdx.x / 8][threadIdx.x % 4];
        sums[first_channel + threadIdx.x] = sum;
    }
};
