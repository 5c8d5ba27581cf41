// mbarriers, and the copies that they announce. A copy lands only when no thread can go on without it.
#pragma once
#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

#include "hopper.h"

namespace emulator {

struct Write {
    void* to;
    std::vector<char> data;
};

// Work in flight that ends by telling an mbarrier: of its bytes, or else as one arrival.
struct Transfer {
    const void* mbarrier;
    std::vector<Write> writes;
    enum { bytes, arrival } counts_as;
};

class Mbarriers {
  public:
    void clear() { states.clear(); }
    bool is_idle() const {
        return std::ranges::all_of(states, [](const auto& each) { return each.second.in_flight.empty(); });
    }

    void init(const void* mbarrier, int arrivals) { states[mbarrier] = {arrivals, arrivals}; }
    void expect(const void* mbarrier, unsigned bytes) { find(mbarrier).bytes += bytes; }
    void start(Transfer transfer) { find(transfer.mbarrier).in_flight.push_back(std::move(transfer)); }
    bool has_passed(const void* mbarrier, unsigned parity) { return find(mbarrier).parity != parity; }

    void arrive(const void* mbarrier) {
        State& state = find(mbarrier);
        if (--state.pending < 0) emulator_fail("an mbarrier got more arrivals in one phase than it counts");
        end_phase_if_due(state);
    }

    // Lands transfers, in the order in which they started, until the phase ends or none is left.
    void hurry(const void* mbarrier) {
        State& state = find(mbarrier);
        auto transfer = state.in_flight.begin();
        for (const unsigned parity = state.parity; transfer != state.in_flight.end() && state.parity == parity; ++transfer) {
            for (const Write& write : transfer->writes) {
                memcpy(write.to, write.data.data(), write.data.size());
                if (transfer->counts_as == Transfer::bytes) state.bytes -= write.data.size();
                else publications.note(write.to, Publications::by_mbarrier);
            }
            if (transfer->counts_as == Transfer::bytes) end_phase_if_due(state);
            else arrive(mbarrier);
        }
        state.in_flight.erase(state.in_flight.begin(), transfer);
    }

  private:
    struct State {
        int arrivals, pending;
        long bytes = 0;
        unsigned parity = 0;
        std::vector<Transfer> in_flight = {};
    };

    State& find(const void* mbarrier) {
        const auto found = states.find(mbarrier);
        if (found == states.end()) emulator_fail("an mbarrier was not initialised");
        return found->second;
    }
    static void end_phase_if_due(State& state) {
        if (state.pending == 0 && state.bytes == 0) state.pending = state.arrivals, state.parity ^= 1;
    }

    std::map<const void*, State> states;
};

// Blocks run one at a time, so a cluster runs twice. In the rehearsal, each block runs until it is stuck, and what it
// sends is kept. Then each runs again, and gets what was sent to it.
struct Cluster {
    unsigned blocks = 1;
    bool is_rehearsal = false, is_synchronized = false;
    std::vector<Transfer> sent[8];
};

}  // namespace emulator
