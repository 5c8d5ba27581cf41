// Watches a dependent launch. Until its first wait its memory is unmapped, as the kernel before may still be using it.
// Weights stay readable. They are what was uploaded on a stream that was then destroyed without ever running a kernel.
#pragma once
#include <algorithm>
#include <set>
#include <vector>

#include "memory.h"
#include "runtime.h"

extern "C" uint3 blockIdx;

namespace emulator {

class DependentLaunch {
public:
    DependentLaunch(const AddressSpace& memory, const std::vector<uint64_t>& words, uint3 grid)
        : grid(grid), waited(size_t(grid.x) * grid.y * grid.z) {
        for (const uint64_t word : words) {
            const Allocation* allocation = memory.find(word);
            if (allocation && allocation->kind != Kind::pinned) hidden.insert(allocation);  // The host may read that.
        }
        protect(PROT_NONE);
    }

    ~DependentLaunch() { reveal(); }

    void note_wait() {
        reveal();
        waited[(size_t(blockIdx.z) * grid.y + blockIdx.y) * grid.x + blockIdx.x] = true;
    }

    void reveal() {
        protect(PROT_READ | PROT_WRITE);
        hidden.clear();
    }

    bool any_block_waited() const { return std::ranges::count(waited, true); }
    bool every_block_waited() const { return !std::ranges::count(waited, false); }

private:
    void protect(int access) const {
        for (const Allocation* allocation : hidden)
            mprotect(allocation->pages, allocation->pages_end - allocation->pages, allocation->holds_weights ? access | PROT_READ : access);
    }

    uint3 grid;
    std::vector<bool> waited;
    std::set<const Allocation*> hidden;
};

}  // namespace emulator
