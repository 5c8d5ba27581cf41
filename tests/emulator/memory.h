// Emulated allocations. Each has unmapped pages on both sides and guard bytes up to them, starts out as NaN,
// and has an address that is never used again.
#pragma once
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <map>

namespace emulator {

enum class Kind { device, pinned, array };

struct Allocation {
    char *start, *end, *pages, *pages_end;
    Kind kind;
    int device;
    unsigned serial;
    mutable bool holds_weights = false;

    // NaN in every float type, and different for neighbours, so that copying one guard over another shows.
    char guard(const char* at) const { return reinterpret_cast<uintptr_t>(at) % 2 ? 0xff : 0xf0 + serial % 15; }

    // Says whether any guard byte near the data had changed.
    bool restore_guards() const {
        bool damaged = false;
        const auto restore = [&](char* from, char* to) {
            for (char* at = from; at < to; ++at) damaged |= *at != guard(at), *at = guard(at);
        };
        restore(start - pages > 256 ? start - 256 : pages, start);
        restore(end, pages_end);
        return damaged;
    }
};

class AddressSpace {
public:
    char* allocate(size_t bytes, Kind kind, int device) {
        if (!base) next = base = static_cast<char*>(reserve(nullptr, capacity, 0));
        const size_t page = getpagesize(), padded = (bytes + 255) / 256 * 256, mapped = (padded + page - 1) / page * page;
        char* pages = next + gap;
        if (base == MAP_FAILED || pages + mapped + gap > base + capacity || mprotect(pages, mapped, PROT_READ | PROT_WRITE)) return nullptr;
        next = pages + mapped;
        memset(pages, 0xff, mapped);
        char* start = next - padded;
        const Allocation allocation = {start, start + bytes, pages, next, kind, device, serial++};
        allocation.restore_guards();
        live[start] = allocation;
        return start;
    }

    void release(char* start) {
        const Allocation& allocation = live.at(start);
        reserve(allocation.pages, allocation.pages_end - allocation.pages, MAP_FIXED);
        live.erase(start);
    }

    // The allocation that holds all of this range.
    const Allocation* find(uint64_t address, size_t bytes = 1) const {
        char* at = reinterpret_cast<char*>(address);
        auto after = live.upper_bound(at);
        return after != live.begin() && at + bytes <= (--after)->second.end ? &after->second : nullptr;
    }

    // Whether a word looks like a pointer to ordinary host memory, which a real kernel cannot read.
    bool is_pageable(uint64_t word) const {
        char* at = reinterpret_cast<char*>(word & -uint64_t(getpagesize()));
        unsigned char resident;
        return word >> 40 && !(word >> 48) && (at < base || at >= base + capacity) && mincore(at, 1, &resident) == 0;
    }

private:
    static void* reserve(void* at, size_t bytes, int flags) {
        return mmap(at, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
    }

    static constexpr size_t capacity = size_t(1) << 41, gap = 1 << 18;
    char *base = nullptr, *next = nullptr;
    unsigned serial = 0;
    std::map<char*, Allocation> live;
};

}  // namespace emulator
