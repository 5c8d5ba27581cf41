// Hopper's wgmma, which finishes as late as it may.
#pragma once
#include <algorithm>
#include <vector>

#include "grid.h"
#include "warp.h"

namespace emulator {

// The window in which shared memory has its 18-bit addresses.
constexpr size_t shared_capacity = 1 << 18;
inline char* shared_window;

// Which chunks that cp.async wrote have not been published since. Plain stores are not seen.
class Publications {
  public:
    void note(const void* chunk, int thread) {
        const size_t at = static_cast<const char*>(chunk) - shared_window;
        if (at < shared_capacity) writes[at / 16] = {thread, rounds[thread]};
    }
    // Copies that an mbarrier announced are published by a reader's fence.
    static constexpr int by_mbarrier = max_threads;
    void publish(int thread) { rounds[thread] = rounds[by_mbarrier] = ++last_round; }
    void start_block(int threads) {
        last_round_before_block = last_round;
        for (int thread = 0; thread < threads; ++thread) publish(thread);
    }
    bool is_published(size_t address) const {
        const Write& write = writes[address / 16];
        return write.round <= last_round_before_block || write.round != rounds[write.thread];
    }

  private:
    struct Write {
        int thread;
        uint64_t round;
    } writes[shared_capacity / 16];
    uint64_t rounds[max_threads + 1], last_round, last_round_before_block;
};

inline Publications publications;

// One warp's 16 rows of a warpgroup's wgmmas.
class WgmmaQueue {
  public:
    void clear() { started.clear(), commits.clear(), has_begun = false; }
    void begin() { has_begun = true; }
    void commit() { commits.push_back(started.size()); }
    bool is_idle() const { return started.empty(); }

    void start(const Lane* lanes, int warp) {
        if (!has_begun) emulator_fail("wgmma without wgmma.fence");
        Wgmma& wgmma = started.emplace_back();
        wgmma.form = *static_cast<const WgmmaForm*>(lanes[0].first);
        wgmma.top = warp % 4 * 16;
        for (int i = 0; i < 32; ++i) {
            if (memcmp(lanes[i].first, &wgmma.form, sizeof wgmma.form)) emulator_fail("lanes give wgmma different descriptors");
            wgmma.sums[i] = lanes[i].result, wgmma.a[i] = static_cast<const uint32_t*>(lanes[i].second);
        }
        read(wgmma, wgmma.operands);
    }

    void wait(size_t pending) {
        has_begun = false;
        if (commits.size() <= pending) return;
        const size_t committed = commits[commits.size() - pending - 1];
        commits.erase(commits.begin(), commits.end() - pending);
        for (size_t& later : commits) later -= committed;
        for (size_t i = 0; i < committed; ++i) {
            Operands now;
            read(started[i], now);
            if (memcmp(&now, &started[i].operands, 32 * (16 + started[i].form.columns))) emulator_fail("shared memory changed under a running wgmma");
            finish(started[i]);
        }
        started.erase(started.begin(), started.begin() + committed);
    }

  private:
    struct Operands {
        uint32_t a[16][8], b[256][8];
    };
    struct Wgmma {
        Wgmma() {}  // Zeroing the operands would cost as much as reading them.
        WgmmaForm form;
        int top;
        void* sums[32];
        const uint32_t* a[32];  // Null if it is in shared memory.
        Operands operands;
    };

    // "Matrix Descriptor Format" and "Shared Memory Matrix Layout" in the PTX manual.
    static void read_row(uint64_t descriptor, int row, void* to, int chunks = 2) {
        if (descriptor >> 62 != 1 || (descriptor >> 49 & 7)) emulator_fail("only the 128-byte swizzle is emulated");
        const size_t start = (descriptor & 0x3fff) * 16, stride = (descriptor >> 32 & 0x3fff) * 16;
        for (int chunk = 0; chunk < chunks; ++chunk) {
            const size_t plain = start + row / 8 * stride + row % 8 * 128 + chunk * 16;
            const size_t address = plain ^ (plain >> 7 & 7) << 4;
            if (address >= shared_capacity) emulator_fail("wgmma operand outside shared memory");
            if (!publications.is_published(address)) emulator_fail("wgmma reads a copy with no fence.proxy.async after it");
            memcpy(static_cast<char*>(to) + 16 * chunk, shared_window + address, 16);
        }
    }

    static void read_by_columns(const Wgmma& wgmma, Operands& operands) {
        for (int i = 0; i < 128; ++i) operands.a[i / 16 + i % 2 * 8][i / 4 % 4 + i / 2 % 2 * 4] = wgmma.a[i / 4][i % 4];
        uint16_t by_k[16][64], by_column[64][16];
        for (int k = 0; k < 16; ++k) read_row(wgmma.form.b, k, by_k[k], 8);
        for (int i = 0; i < 16 * 64; ++i) by_column[i / 16][i % 16] = by_k[i % 16][i / 16];
        memcpy(operands.b, by_column, sizeof by_column);
    }

    static void read(const Wgmma& wgmma, Operands& operands) {
        if (wgmma.a[0]) return read_by_columns(wgmma, operands);
        for (int row = 0; row < 16; ++row) read_row(wgmma.form.a, wgmma.top + row, operands.a[row]);
        for (int row = 0; row < wgmma.form.columns; ++row) read_row(wgmma.form.b, row, operands.b[row]);
    }

    template <class Total, int Depth, class A, class B>
    static void accumulate(const Wgmma& wgmma, const A* a, const B* b) {
        Total by_k[Depth][16];  // So that the 16 rows vectorise.
        for (int i = 0; i < 16 * Depth; ++i) by_k[i % Depth][i / Depth] = a[i];
        for (int column = 0; column < wgmma.form.columns; ++column) {
            Total sums[16] = {};
            for (int k = 0; k < Depth; ++k) {
                for (int row = 0; row < 16; ++row) sums[row] += by_k[k][row] * Total(b[column * Depth + k]);
            }
            for (int row = 0; row < 16; ++row) {
                Total& total = static_cast<Total*>(wgmma.sums[row % 8 * 4 + column % 8 / 2])[column / 8 * 4 + row / 8 * 2 + column % 2];
                total = wgmma.form.accumulates ? total + sums[row] : sums[row];
            }
        }
    }

    template <Operand operand> static void accumulate_floats(const Wgmma& wgmma) {
        float a[16 * 16], b[256 * 16];
        widen<operand, 16 * 8>(wgmma.operands.a[0], a);
        for (int row = 0; row < wgmma.form.columns; row += 32) widen<operand, 32 * 8>(wgmma.operands.b[row], b + 16 * row);
        accumulate<float, 16>(wgmma, a, b);
    }

    template <class A> static void accumulate_bytes(const Wgmma& wgmma) {
        const Operands& operands = wgmma.operands;
        accumulate<uint32_t, 32>(wgmma, reinterpret_cast<const A*>(operands.a), reinterpret_cast<const int8_t*>(operands.b));
    }

    static void finish(const Wgmma& wgmma) {
        switch (wgmma.form.operand) {
            case Operand::half: return accumulate_floats<Operand::half>(wgmma);
            case Operand::bfloat16: return accumulate_floats<Operand::bfloat16>(wgmma);
            case Operand::int8: return accumulate_bytes<int8_t>(wgmma);
            default: return accumulate_bytes<uint8_t>(wgmma);
        }
    }

    std::vector<Wgmma> started;
    std::vector<size_t> commits;  // How many had been started at each.
    bool has_begun;
};

}  // namespace emulator
