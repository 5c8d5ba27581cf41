// A depthwise convolution and the pointwise one after it, with or without a pointwise one before it that expands
// the channels. A block takes a tile of output pixels, and loops over the inner channels in slices of 32.
//
// A tile's patch is the input pixels that it needs, halo included. In shared memory a patch is one plane for each
// chunk of 8 channels, so 8 neighbouring pixels cover all banks at any shift. A plane's length is 2 modulo 8 chunks,
// so 4 chunks of 2 neighbouring pixels cover them too.
#include "epilogue.cuh"
#include "fragments.cuh"

// A thread's few channels of a slice, with the operands of their activation. Operand 0 is the bias.
template <class Config, class Activation, int VecSize> struct Channels {
    Vector<float, VecSize> operands[Activation::operands];
    int remaining;

    __device__ __forceinline__ Channels(const unsigned char* table, int slice, int first)
        : remaining(Config::inner_channels - slice * 32 - first) {
#pragma unroll
        for (int i = 0; i < Activation::operands; ++i)
            operands[i] = load_vector<VecSize>(reinterpret_cast<const float*>(table) + i * 32 + first);
    }

    __device__ __forceinline__ float bias(int e) const { return operands[0][e]; }

    __device__ __forceinline__ u32 activated_pair(int e, float low, float high) const {
        return pack2<typename Config::T>(activated(e, low), activated(e + 1, high));
    }

    // Channels past the end have weights of zero, but an activation could make them NaN.
    __device__ __forceinline__ float activated(int e, float sum) const {
        float mine[Activation::operands];
#pragma unroll
        for (int i = 0; i < Activation::operands; ++i) mine[i] = operands[i][e];
        const float result = Activation::apply(sum, mine);
        return Config::inner_channels % 16 == 0 || e < remaining ? result : 0.0f;
    }
};

// Within a row of the patch, columns are sorted by their remainder by the stride, so neighbouring windows' taps are
// neighbours too.
template <class Config> struct Patch {
    static constexpr int threads = 32 * Config::warps_h * Config::warps_w;
    static constexpr int pitch = Config::phase_width * Config::stride_w, positions = pitch * Config::patch_height;
    static constexpr int plane_bytes = Config::plane_length * 16, passes = ceil_div(positions, threads / 4);
    static_assert(Config::plane_length % 8 == 2 && Config::plane_length >= positions);

    int batch, top, left, height, width;

    static __device__ __forceinline__ constexpr int place_of(int column) {
        return column % Config::stride_w * Config::phase_width + column / Config::stride_w;
    }

    // The pixel's index in the batch, or -1 in the padding.
    __device__ __forceinline__ int pixel(u32 position) const {
        const u32 place = position % pitch;
        const int y = top + position / pitch;
        const int x = left + place % Config::phase_width * Config::stride_w + place / Config::phase_width;
        const bool is_inside = position < positions && u32(y) < u32(height) && u32(x) < u32(width);
        return is_inside ? (batch * height + y) * width + x : -1;
    }

    __device__ __forceinline__ bool has_image_rows(int first_position, int count) const {
        const int end = min(height - top, Config::patch_height) * pitch;
        return first_position < end && first_position + count > -top * pitch;
    }
};

// Copies the patch four chunks at a time, with zeros for the padding.
template <class Config> struct PatchLoader {
    using Layout = Patch<Config>;
    const typename Config::T* image;
    int pixels[Layout::passes];

    __device__ __forceinline__ PatchLoader(const typename Config::T* image, const Layout& patch) : image(image) {
#pragma unroll
        for (int pass = 0; pass < Layout::passes; ++pass)
            pixels[pass] = patch.pixel(pass * (Layout::threads / 4) + threadIdx.x / 4);
    }

    // Tensor cores take chunks in pairs, so an odd last one is followed by zeros.
    __device__ __forceinline__ void start(unsigned char* planes, int first_chunk) const {
        const int channel = (first_chunk + threadIdx.x % 4) * 8;
        if (channel >= ceil_div(Config::pixel_stride, 16) * 16) return;
        unsigned char* const to = planes + threadIdx.x % 4 * Layout::plane_bytes + threadIdx.x / 4 * 16;
#pragma unroll
        for (int pass = 0; pass < Layout::passes; ++pass) {
            const int first = pass * (Layout::threads / 4);
            if (pass + 1 == Layout::passes && first + threadIdx.x / 4 >= Layout::positions) break;
            const bool valid = pixels[pass] >= 0 && (Config::pixel_stride % 16 == 0 || channel < Config::pixel_stride);
            const auto* from = image + (valid ? i64(pixels[pass]) * Config::pixel_stride + channel : 0);
            copy_async16(to + first * 16, from, valid);
        }
    }
};

// Makes a slice of the expanded patch, as a GEMM whose M counts positions. In each round a warp takes `mmas_m` mma
// tiles of 16 positions. Of each tile, a thread gets one chunk at two positions.
template <class Config> struct Expander {
    using Layout = Patch<Config>;
    static constexpr int mmas_m = Config::mmas_m, k_steps = ceil_div(Config::pixel_stride, 16);
    static constexpr int per_round = Layout::threads / 32 * mmas_m * 16;
    static constexpr int rounds = ceil_div(Layout::positions, per_round);
    static_assert(rounds * mmas_m * 2 <= 32);
    static_assert(Config::plane_length >= ceil_div(Layout::positions, mmas_m * 16) * mmas_m * 16);

    unsigned char* expanded;
    u32 inside = 0;  // A bit for each of this thread's positions.

    static __device__ __forceinline__ int first_position(int round) {
        return round * per_round + threadIdx.x / 32 * mmas_m * 16;
    }
    static __device__ __forceinline__ int position(int round, int index) {
        return first_position(round) + index * 8 + threadIdx.x % 32 / 4;
    }
    __device__ __forceinline__ u32* chunk_at(int position) const {
        return reinterpret_cast<u32*>(expanded + threadIdx.x % 4 * Layout::plane_bytes + position * 16);
    }

    // The padding is zeros of the expanded tensor. It is written here, once, and no slice touches it.
    __device__ __forceinline__ Expander(unsigned char* expanded, const Layout& patch) : expanded(expanded) {
#pragma unroll
        for (int bit = 0; bit < rounds * mmas_m * 2; ++bit) {
            const int at = position(bit / (mmas_m * 2), bit % (mmas_m * 2));
            if (patch.pixel(at) >= 0) {
                inside |= 1u << bit;
            } else if (at < Layout::positions) {
                store_vector(chunk_at(at), Vector<u32, 4>{});
            }
        }
    }

    __device__ __forceinline__ void run(const Layout& patch, const unsigned char* input, const unsigned char* weights,
                                        int slice) const {
        const int lane = threadIdx.x % 32;
        using Chunk = Channels<Config, typename Config::ExpandActivation, 8>;
        const Chunk channels(weights + Config::expand_operands_at, slice, lane % 4 * 8);
#pragma unroll 1
        for (int round = 0; round < rounds; ++round) {
            if (!patch.has_image_rows(first_position(round), mmas_m * 16)) continue;
            float acc[mmas_m][4][4];
#pragma unroll
            for (int i = 0; i < mmas_m * 16; ++i) acc[i / 16][i / 4 % 4][i % 4] = channels.bias(i / 4 % 4 * 2 + i % 2);
            const unsigned char* rows =
                input + lane / 16 * Layout::plane_bytes + (first_position(round) + lane % 16) * 16;
#pragma unroll(k_steps <= 6 ? k_steps : 2)  // Or the loads are all hoisted, and spill.
            for (int k_step = 0; k_step < k_steps; ++k_step) {
                const FragmentsB b[2] = {{weights + Config::expand_at, k_step * 2},
                                         {weights + Config::expand_at, k_step * 2 + 1}};
#pragma unroll
                for (int mi = 0; mi < mmas_m; ++mi) {
                    u32 a[4];
                    load_matrices(a, rows + k_step * 2 * Layout::plane_bytes + mi * 16 * 16);
#pragma unroll
                    for (int ni = 0; ni < 4; ++ni)
                        mma<typename Config::T>(acc[mi][ni], a, b[ni / 2].fragments[ni % 2]);
                }
            }
            const u32 wanted = inside >> round * mmas_m * 2;
#pragma unroll
            for (int i = 0; i < mmas_m * 2; ++i) {
                Vector<u32, 4> chunk;
#pragma unroll
                for (int ni = 0; ni < 4; ++ni) {
                    const float(&fragment)[4] = acc[i / 2][ni];
                    chunk[ni] = channels.activated_pair(ni * 2, fragment[i % 2 * 2], fragment[i % 2 * 2 + 1]);
                }
                if (wanted >> i & 1) store_vector(chunk_at(position(round, i)), chunk);
            }
        }
    }
};

// A warp's part of the tile: a few rows of 16 pixels, with all their output channels.
template <class Config> struct OutputRows {
    using T = typename Config::T;
    using Layout = Patch<Config>;
    using Taps = Vector<u32, Config::stored_taps>;  // A column of one channel's window.
    static constexpr int rows = Config::warp_rows, vectors = ceil_div(Config::stored_outputs, 32);
    static constexpr int footprint = (rows - 1) * Config::stride_h + (Config::kernel_h - 1) * Config::dilation_h + 1;

    float acc[rows][vectors * 4][4] = {};

    static __device__ __forceinline__ int first_row() { return threadIdx.x / 32 / Config::warps_w * rows; }
    static __device__ __forceinline__ int first_column() { return threadIdx.x / 32 % Config::warps_w * 16; }

    // Which row of the window of output `row` lies on this line of the patch, or -1.
    static __device__ __forceinline__ constexpr int tap_on(int line, int row) {
        const int offset = line - row * Config::stride_h, tap = offset / Config::dilation_h;
        return offset >= 0 && offset % Config::dilation_h == 0 && tap < Config::kernel_h ? tap : -1;
    }

    // The depthwise convolution runs on tensor cores too. For 8 channels a tap is a diagonal matrix, and one mma takes
    // two taps. That needs no conversions and fewer instructions than FMA, and leaves the results laid out as the
    // pointwise GEMM's A fragments.
    static __device__ __forceinline__ void add_taps(float (&filtered)[4], const u32 (&pixels)[4], const Taps& taps,
                                                    int first, int second) {
        const u32 diagonal = threadIdx.x % 32 / 8 == threadIdx.x % 4 ? ~0u : 0u;
        const u32 b[2] = {first < 0 ? 0 : taps[first] & diagonal, second < 0 ? 0 : taps[second] & diagonal};
        if (first >= 0 || second >= 0) mma<T>(filtered, pixels, b);
    }

    static __device__ __forceinline__ void add_two_lines(float (&filtered)[rows][4], int line, const u32 (&lines)[4],
                                                         const Taps& taps) {
#pragma unroll
        for (int row = 0; row < rows; ++row) {
            const int upper = tap_on(line, row), lower = tap_on(line + 1, row);
            // A weight of zero alone would let a NaN in from outside the window.
            const u32 pixels[4] = {upper < 0 ? 0 : lines[0], upper < 0 ? 0 : lines[1], lower < 0 ? 0 : lines[2],
                                   lower < 0 ? 0 : lines[3]};
            add_taps(filtered[row], pixels, taps, upper, lower);
        }
    }

    // An infinity times the diagonal's zeros spoils the other 7 channels of its chunk. So where a NaN has come out,
    // the warp does the sums again one channel at a time. `first` is the lane's pair of channels in the slice.
    static __device__ __forceinline__ void filter_plainly(float (&filtered)[rows][4], const unsigned char* planes,
                                                          const unsigned char* weights, int first, float2 bias) {
        const unsigned char* corner = planes + first / 8 * Layout::plane_bytes + first % 8 * 2 +
                                      (first_row() * Config::stride_h * Layout::pitch + first_column() + threadIdx.x % 32 / 4) * 16;
#pragma unroll
        for (int i = 0; i < rows * 4; ++i) filtered[i / 4][i % 4] = i % 2 ? bias.y : bias.x;
#pragma unroll 1
        for (int tap = 0; tap < Config::kernel_h * Config::kernel_w; ++tap) {
            const int y = tap / Config::kernel_w, x = tap % Config::kernel_w;
            const T* taps = reinterpret_cast<const T*>(weights + Config::taps_at) + ((x * 32 + first) * Config::stored_taps + y) * 2;
            const float factors[2] = {to_float(taps[0]), to_float(taps[Config::stored_taps * 2 + 1])};
            const T* pixel = reinterpret_cast<const T*>(corner) +
                             (y * Config::dilation_h * Layout::pitch + Layout::place_of(x * Config::dilation_w)) * 8;
#pragma unroll
            for (int i = 0; i < rows * 4; ++i) {
                const float value = to_float(pixel[(i / 4 * Config::stride_h * Layout::pitch + i % 4 / 2 * 8) * 8 + i % 2]);
                filtered[i / 4][i % 4] = fmaf(value, factors[i % 2], filtered[i / 4][i % 4]);
            }
        }
    }

    // Gives 16 channels of each row, after the depthwise convolution and its activation.
    static __device__ __forceinline__ void filter(u32 (&results)[rows][4], const unsigned char* planes,
                                                  const unsigned char* weights, int slice, int k_step) {
        using Pair = Channels<Config, typename Config::DepthwiseActivation, 2>;
        constexpr int line_bytes = Layout::pitch * 16;
        const int lane = threadIdx.x % 32, channel = k_step * 16 + lane % 4 * 2;
        const Pair channels[2] = {{weights + Config::depthwise_operands_at, slice, channel},
                                  {weights + Config::depthwise_operands_at, slice, channel + 8}};
        float filtered[2][rows][4];
#pragma unroll
        for (int i = 0; i < 2 * rows * 4; ++i)
            filtered[i / 4 / rows][i / 4 % rows][i % 4] = channels[i / 4 / rows].bias(i % 2);

        const unsigned char* corner = planes + k_step * 2 * Layout::plane_bytes + (first_column() + lane % 16) * 16 +
                                      first_row() * Config::stride_h * line_bytes;
#pragma unroll
        for (int tap_x = 0; tap_x < Config::kernel_w; ++tap_x) {
            const unsigned char* column = corner + Layout::place_of(tap_x * Config::dilation_w) * 16;
            u32 last[4];  // An odd last line, of both chunks.
            if constexpr (footprint % 2)
                load_matrices(last, column + lane / 16 * Layout::plane_bytes + (footprint - 1) * line_bytes);
#pragma unroll
            for (int chunk = 0; chunk < 2; ++chunk) {
                const int index = tap_x * 32 + k_step * 16 + chunk * 8 + lane / 4;
                const Taps taps = load_vector<Config::stored_taps>(
                    reinterpret_cast<const u32*>(weights + Config::taps_at) + index * Config::stored_taps);
#pragma unroll
                for (int line = 0; line + 1 < footprint; line += 2) {
                    u32 lines[4];
                    load_matrices(lines, column + chunk * Layout::plane_bytes + (line + lane / 16) * line_bytes);
                    add_two_lines(filtered[chunk], line, lines, taps);
                }
                constexpr int bottom = Config::kernel_h - 1;  // Only the last row's window gets that far.
                if constexpr (footprint % 2)
                    add_taps(filtered[chunk][rows - 1], last, taps, chunk == 0 ? bottom : -1, chunk == 1 ? bottom : -1);
            }
        }
        float witness = 0.0f;  // Every other channel is enough to show a spoiled chunk.
#pragma unroll
        for (int i = 0; i < rows * 4; ++i) witness += filtered[i / 2 / rows][i / 2 % rows][i % 2 * 2];
        if (__any_sync(0xffffffffu, witness != witness)) {
#pragma unroll
            for (int chunk = 0; chunk < 2; ++chunk) {
                const float2 bias = {channels[chunk].bias(0), channels[chunk].bias(1)};
                filter_plainly(filtered[chunk], planes, weights, channel + chunk * 8, bias);
            }
        }
#pragma unroll
        for (int i = 0; i < rows * 4; ++i) {
            const float(&fragment)[4] = filtered[i % 4 / 2][i / 4];
            results[i / 4][i % 4] = channels[i % 4 / 2].activated_pair(0, fragment[i % 2 * 2], fragment[i % 2 * 2 + 1]);
        }
    }

    __device__ __forceinline__ void add_slice(const unsigned char* planes, const unsigned char* weights, int slice) {
#pragma unroll(rows == 1 ? 2 : 1)  // More rows have enough to overlap, and too few registers for two steps at once.
        for (int k_step = 0; k_step < 2; ++k_step) {
            if (ceil_div(Config::inner_channels, 16) % 2 && slice * 32 + k_step * 16 >= Config::inner_channels) break;
            u32 a[rows][4];
            filter(a, planes, weights, slice, k_step);
#pragma unroll
            for (int pair = 0; pair < vectors * 2; ++pair) {
                const FragmentsB b(weights + Config::project_at, k_step * vectors * 2 + pair);
#pragma unroll
                for (int i = 0; i < rows * 2; ++i) mma<T>(acc[i / 2][pair * 2 + i % 2], a[i / 2], b.fragments[i % 2]);
            }
        }
    }

    // `first` is the epilogue's row for the warp's first pixel. The last two count the image from that pixel on.
    __device__ __forceinline__ void write(const typename Config::Epilogue& epilogue, int first, int out_width,
                                          int rows_left, int columns_left) const {
        constexpr int count = rows * 2 * vectors, together = 4;  // Their loads' latencies overlap.
        const int lane = threadIdx.x % 32;
#pragma unroll
        for (int start = 0; start < count; start += together) {
            typename Config::Epilogue::Operands operands[together];
            int pixels[together], channels[together];
            bool wanted[together];
#pragma unroll
            for (int i = 0; i < together && start + i < count; ++i) {
                const int row = (start + i) / 2 % rows, column = i % 2 * 8 + lane / 4;
                pixels[i] = first + row * out_width + column;
                channels[i] = (start + i) / 2 / rows * 32 + lane % 4 * 8;
                wanted[i] = row < rows_left && column < columns_left && channels[i] < Config::stored_outputs;
                if (wanted[i]) operands[i] = epilogue.load(pixels[i], channels[i]);
            }
#pragma unroll
            for (int i = 0; i < together && start + i < count; ++i) {
                const auto values = outputs_of(acc[(start + i) / 2 % rows], (start + i) / 2 / rows, i % 2);
                if (wanted[i]) epilogue.store(pixels[i], channels[i], operands[i], values);
            }
        }
    }
};

// `weights` has each slice's weights packed together (see separable_weights.py). They are double-buffered: the next
// slice's arrive while this one is worked on. So is the patch, where nothing is expanded.
template <class Config> __global__ void __launch_bounds__(Patch<Config>::threads, Config::resident_blocks)
    separable(const typename Config::T* image, const unsigned char* weights, i64 height, i64 width, i64 out_height,
              i64 out_width, i64 pad_top, i64 pad_left, const typename Config::Epilogue epilogue) {
    using Layout = Patch<Config>;
    using Rows = OutputRows<Config>;
    constexpr int slices = ceil_div(Config::inner_channels, 32), stages = slices > 1 ? 2 : 1;
    constexpr int tile_height = Config::warps_h * Config::warp_rows, tile_width = Config::warps_w * 16;
    constexpr int slice_bytes = 4 * Layout::plane_bytes;

    const u32 tiles_w = ceil_div(u32(out_width), tile_width), tiles_h = ceil_div(u32(out_height), tile_height);
    const u32 tile_row = blockIdx.x / tiles_w, batch = tile_row / tiles_h;
    const int tile_y = (tile_row - batch * tiles_h) * tile_height;
    const int tile_x = (blockIdx.x - tile_row * tiles_w) * tile_width;
    const Layout patch = {int(batch), tile_y * Config::stride_h - int(pad_top),
                          tile_x * Config::stride_w - int(pad_left), int(height), int(width)};
    const int y = tile_y + Rows::first_row(), x = tile_x + Rows::first_column();
    const bool has_pixels = y < int(out_height) && x < int(out_width);

    unsigned char* const weight_stages = dynamic_shared();
    unsigned char* const planes = weight_stages + stages * Config::packed_bytes;
    const PatchLoader<Config> loader(image, patch);
    const auto start_weights = [&](int slice) {
        start_copying<Layout::threads, Config::packed_bytes>(weight_stages + slice % 2 * Config::packed_bytes,
                                                             weights + slice * Config::packed_bytes);
    };
    const auto start_patch = [&](int slice) {
        if constexpr (!Config::expands) loader.start(planes + slice % 2 * slice_bytes, slice * 4);
        copy_async_commit();
    };

    Rows rows;
    const auto for_each_slice = [&](const auto& planes_of) {
#pragma unroll 1
        for (int slice = 0; slice < slices; ++slice) {
            copy_async_wait<0>();
            __syncthreads();  // This slice has arrived, and every warp is done with the one before.
            if (slice + 1 < slices) start_weights(slice + 1), start_patch(slice + 1);
            const unsigned char* packed = weight_stages + slice % 2 * Config::packed_bytes;
            const unsigned char* inner = planes_of(slice, packed);
            if (has_pixels) rows.add_slice(inner, packed, slice);
        }
    };

    start_weights(0);
    if constexpr (Config::expands) {
        unsigned char* const input = planes + slice_bytes;
        const Expander<Config> expander(planes, patch);
        await_turn();
#pragma unroll
        for (int chunk = 0; chunk * 8 < Config::pixel_stride; chunk += 4)
            loader.start(input + chunk * Layout::plane_bytes, chunk);
        copy_async_commit();
        for_each_slice([&](int slice, const unsigned char* packed) {
            expander.run(patch, input, packed, slice);
            __syncthreads();
            return planes;
        });
    } else {
        await_turn();
        start_patch(0);
        for_each_slice([&](int slice, const unsigned char*) { return planes + slice % 2 * slice_bytes; });
    }
    rows.write(epilogue, (patch.batch * int(out_height) + y) * int(out_width) + x, out_width, int(out_height) - y,
               int(out_width) - x);
}
