// What Hopper does beside its threads: bulk copies and wgmma. Each finishes as late as it may.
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
    void publish(int thread) { rounds[thread] = ++last_round; }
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
    uint64_t rounds[max_threads], last_round, last_round_before_block;
};

inline Publications publications;

// One warp's 16 rows of a warpgroup's wgmmas.
class WgmmaQueue {
  public:
    void clear() { started.clear(), committed = 0, has_begun = false; }
    void begin() { has_begun = true; }
    void commit() { committed = started.size(); }
    bool is_idle() const { return started.empty(); }

    void start(const Lane* lanes, int warp) {
        if (!has_begun) emulator_fail("wgmma without wgmma.fence");
        Wgmma& wgmma = started.emplace_back();
        wgmma.form = *static_cast<const WgmmaForm*>(lanes[0].first);
        wgmma.top = warp % 4 * 16;
        for (int i = 0; i < 32; ++i) {
            if (memcmp(lanes[i].first, &wgmma.form, sizeof wgmma.form)) emulator_fail("lanes give wgmma different descriptors");
            wgmma.sums[i] = lanes[i].result;
        }
        wgmma.operands = read(wgmma);
    }

    void wait() {
        for (size_t i = 0; i < committed; ++i) {
            const Operands now = read(started[i]);
            if (memcmp(&now, &started[i].operands, sizeof now)) emulator_fail("shared memory changed under a running wgmma");
            finish(started[i]);
        }
        started.erase(started.begin(), started.begin() + committed);
        committed = 0, has_begun = false;
    }

  private:
    struct Operands {
        uint32_t a[16][8], b[128][8];
    };
    struct Wgmma {
        WgmmaForm form;
        int top;
        void* sums[32];
        Operands operands;
    };

    // "Matrix Descriptor Format" and "Shared Memory Matrix Layout" in the PTX manual, for K-major rows.
    static void read_row(uint64_t descriptor, int row, uint32_t* words) {
        if (descriptor >> 62 != 1 || (descriptor >> 49 & 7)) emulator_fail("only the 128-byte swizzle is emulated");
        const size_t start = (descriptor & 0x3fff) * 16, stride = (descriptor >> 32 & 0x3fff) * 16;
        for (int chunk = 0; chunk < 2; ++chunk) {
            const size_t plain = start + row / 8 * stride + row % 8 * 128 + chunk * 16;
            const size_t address = plain ^ (plain >> 7 & 7) << 4;
            if (address >= shared_capacity) emulator_fail("wgmma operand outside shared memory");
            if (!publications.is_published(address)) emulator_fail("wgmma reads a copy with no fence.proxy.async after it");
            memcpy(words + 4 * chunk, shared_window + address, 16);
        }
    }

    static Operands read(const Wgmma& wgmma) {
        Operands operands = {};
        for (int row = 0; row < 16; ++row) read_row(wgmma.form.a, wgmma.top + row, operands.a[row]);
        for (int row = 0; row < wgmma.form.columns; ++row) read_row(wgmma.form.b, row, operands.b[row]);
        return operands;
    }

    template <class Total, int Depth, class A, class B>
    static void accumulate(const Wgmma& wgmma, const A* a, const B* b) {
        for (int row = 0; row < 16; ++row) {
            for (int column = 0; column < wgmma.form.columns; ++column) {
                Total sum = 0;
                for (int k = 0; k < Depth; ++k) sum += a[row * Depth + k] * b[column * Depth + k];
                static_cast<Total*>(wgmma.sums[row % 8 * 4 + column % 8 / 2])[column / 8 * 4 + row / 8 * 2 + column % 2] += sum;
            }
        }
    }

    template <Operand operand> static void accumulate_floats(const Wgmma& wgmma) {
        float a[16 * 16], b[128 * 16];
        widen<operand, 16 * 8>(wgmma.operands.a[0], a);
        widen<operand, 128 * 8>(wgmma.operands.b[0], b);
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
    size_t committed;
    bool has_begun;
};

// A word of arrivals holds the count of its finished copies.
class BulkCopies {
  public:
    void clear() { started.clear(); }
    bool is_idle() const { return started.empty(); }

    void start(void* to, const void* from, unsigned bytes, unsigned long long* arrivals) {
        require_reset(arrivals);
        if (find(arrivals) != started.end()) emulator_fail("two bulk copies share a phase of an mbarrier");
        started.push_back({to, arrivals, std::vector<char>(bytes)});
        memcpy(started.back().data.data(), from, bytes);
        memset(to, 0xff, bytes);
    }

    void await(unsigned long long* arrivals, unsigned parity) {
        require_reset(arrivals);
        if (*arrivals % 2 != parity) return;
        const auto copy = find(arrivals);
        if (copy == started.end()) emulator_fail("deadlock: waiting for a bulk copy that has not been started");
        memcpy(copy->to, copy->data.data(), copy->data.size());
        started.erase(copy);
        ++*arrivals;
    }

  private:
    struct Copy {
        void* to;
        unsigned long long* arrivals;
        std::vector<char> data;
    };

    static void require_reset(const unsigned long long* arrivals) {
        if (*arrivals >> 32) emulator_fail("an mbarrier was not initialised");
    }
    std::vector<Copy>::iterator find(const unsigned long long* arrivals) {
        return std::find_if(started.begin(), started.end(), [&](const Copy& each) { return each.arrivals == arrivals; });
    }

    std::vector<Copy> started;
};

}  // namespace emulator
