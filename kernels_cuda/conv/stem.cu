// A network's first convolution, over at most 4 channels. It reads the image through a prologue, in whatever type and
// layout the caller gave it, and keeps a patch of it in shared memory with 8 bytes to a pixel. One such pixel is a
// lane's whole share of a row of an A fragment, so a step of K covers four taps.
#include "epilogue.cuh"
#include "fragments.cuh"

// A block takes tile after tile, and the next one's pixels are on their way while it works on this one.
// blockIdx.y picks its filters. A warp makes a few rows of 16 pixels.
template <class Config> __global__ void __launch_bounds__(Config::threads, Config::resident_blocks)
    stem(const typename Config::Prologue prologue, const unsigned char* weights, i64 images, i64 height, i64 width,
         i64 out_height, i64 out_width, i64 pad_top, i64 pad_left, const typename Config::Epilogue epilogue) {
    using T = typename Config::T;
    using Pixel = Vector<T, 4>;
    constexpr int threads = Config::threads, rows = Config::warp_rows, vectors = Config::vectors, pitch = Config::pitch;
    constexpr int taps = Config::kernel_h * Config::kernel_w, k_steps = ceil_div(taps, 4);
    constexpr int tile_height = threads / 32 * rows, weight_bytes = k_steps * vectors * 1024;
    constexpr int positions = Config::patch_height * Config::patch_width, passes = ceil_div(positions, threads);
    const int lane = threadIdx.x % 32, first_row = threadIdx.x / 32 * rows;

    unsigned char* const filters = dynamic_shared();
    Pixel* const patch = reinterpret_cast<Pixel*>(filters + weight_bytes);
    start_copying<threads, weight_bytes>(filters, weights + blockIdx.y * weight_bytes);
    copy_async_commit();

    const u32 tiles_w = ceil_div(u32(out_width), 16), tiles_h = ceil_div(u32(out_height), tile_height);
    const u32 tiles = u32(images) * tiles_h * tiles_w;
    struct Corner {
        int image, y, x;
    };
    const auto corner_of = [&](u32 tile) {
        const u32 band = tile / tiles_w, image = band / tiles_h;
        return Corner{int(image), int((band - image * tiles_h) * tile_height), int((tile - band * tiles_w) * 16)};
    };

    typename Config::Prologue::Operands arriving[passes][Config::channels] = {};
    u32 inside;  // A bit for each pass. The padding is zeros of what the prologue gives.
    const auto fetch = [&](const Corner& corner) {
        inside = 0;
#pragma unroll
        for (int pass = 0; pass < passes; ++pass) {
            const u32 position = pass * threads + threadIdx.x;
            const int y = corner.y * Config::stride_h - int(pad_top) + position / Config::patch_width;
            const int x = corner.x * Config::stride_w - int(pad_left) + position % Config::patch_width;
            if (position >= positions || u32(y) >= u32(height) || u32(x) >= u32(width)) continue;
            inside |= 1u << pass;
#pragma unroll
            for (int channel = 0; channel < Config::channels; ++channel)
                arriving[pass][channel] = prologue.load((u32(corner.image) * Config::channels + channel) * u32(height) + y, x);
        }
    };

    Corner next = corner_of(blockIdx.x);
    await_turn();
    fetch(next);
    copy_async_wait<0>();
#pragma unroll 1
    for (u32 tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
        const Corner corner = next;
#pragma unroll
        for (int pass = 0; pass < passes; ++pass) {
            const u32 position = pass * threads + threadIdx.x;
            Vector<float, 4> values = {};
#pragma unroll
            for (int channel = 0; channel < Config::channels; ++channel) {
                const auto value = prologue.apply(0, arriving[pass][channel]);
                values[channel] = inside >> pass & 1 ? to_float(value[0]) : 0.0f;
            }
            if (position < positions)
                store_vector(patch[position / Config::patch_width * pitch + position % Config::patch_width].values,
                             convert_vector<T>(values));
        }
        __syncthreads();
        if (tile + gridDim.x < tiles) fetch(next = corner_of(tile + gridDim.x));

        float acc[rows][vectors * 4][4] = {};
        const Pixel* const window = patch + first_row * Config::stride_h * pitch + lane / 4 * Config::stride_w;
#pragma unroll
        for (int k_step = 0; k_step < k_steps; ++k_step) {
            const u32 tap = k_step * 4 + lane % 4;
            const Pixel* const at = window + tap / Config::kernel_w * pitch + tap % Config::kernel_w;
            u32 a[rows][4];
#pragma unroll
            for (int i = 0; i < rows * 2; ++i) {
                Vector<u32, 2> pixel = {};  // A weight of zero alone would let a NaN in from outside the window.
                if (k_step * 4 + 4 <= taps || tap < taps)
                    pixel = load_vector<2>(at[i / 2 * Config::stride_h * pitch + i % 2 * 8 * Config::stride_w].words);
                a[i / 2][i % 2] = pixel[0], a[i / 2][i % 2 + 2] = pixel[1];
            }
#pragma unroll
            for (int pair = 0; pair < vectors * 2; ++pair) {
                const FragmentsB b(filters, k_step * vectors * 2 + pair);
#pragma unroll
                for (int i = 0; i < rows * 2; ++i) mma<T>(acc[i / 2][pair * 2 + i % 2], a[i / 2], b.fragments[i % 2]);
            }
        }

#pragma unroll
        for (int vector = 0; vector < vectors; ++vector) {
            const int channel = (blockIdx.y * vectors + vector) * 32 + lane % 4 * 8;
            const int y = corner.y + first_row, x = corner.x + lane / 4;
            const auto is_wanted = [&](int i) {
                return y + i / 2 < int(out_height) && x + i % 2 * 8 < int(out_width) && channel < Config::stored_outputs;
            };
            const auto pixel = [&](int i) {
                return u32((corner.image * int(out_height) + y + i / 2) * int(out_width) + x + i % 2 * 8);
            };
            typename Config::Epilogue::Operands operands[rows * 2] = {};
#pragma unroll
            for (int i = 0; i < rows * 2; ++i)
                if (is_wanted(i)) operands[i] = epilogue.load(pixel(i), channel);
#pragma unroll
            for (int i = 0; i < rows * 2; ++i)
                if (is_wanted(i)) epilogue.store(pixel(i), channel, operands[i], outputs_of(acc[i / 2], vector, i % 2));
        }
        __syncthreads();  // Every warp is done with this patch.
    }
}
