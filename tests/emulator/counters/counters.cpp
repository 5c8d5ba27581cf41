// Gathers the accesses of a warp's lanes into requests, and counts what each would cost a GPU's memory.
#include <dlfcn.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <deque>
#include <sstream>
#include <string>
#include <unordered_map>
#include <vector>

#include "hooks.h"

extern "C" uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr uintptr_t shared_capacity = 1 << 18, stack_bytes = 1 << 18;
constexpr int banks = 32, bank_bytes = 4, sector_bytes = 32, widest_access = 16;

enum Kind { call, loop, shared_load, shared_store, matrix_load, shared_copy, global_load, global_store, global_copy };
constexpr const char* kind_names[] = {"", "", "shared load", "shared store", "ldmatrix", "cp.async to shared",
                                      "global load", "global store", "cp.async from global"};

// A call, a loop or an access, reached through particular calls and loops.
struct Place {
    Place* parent;
    const char* code;
    Kind kind;
    const char* kernel;
    std::vector<Place*> children = {};
    bool feeds_products = false;  // It holds an mma, a wgmma or a cp.async.
    int bytes = 0;
    uint64_t requests = 0, spent = 0, needed = 0;  // Wavefronts of shared memory, or sectors of global memory.
};

struct Frame {
    Place* place;
    uint64_t instance;  // A hash of the calls and the iterations that lead here.
};

struct Request {
    Place* place;
    unsigned lanes;
    uintptr_t addresses[32];
};

struct Warp {
    std::unordered_map<uint64_t, Request> requests;
    unsigned ended = 0;
};

std::deque<Place> places;
std::unordered_map<const emulator::Entry*, Place*> roots;
std::vector<Frame> frames[1024];
Warp warps[32];
const emulator::Entry* entry;
uintptr_t image, arguments, shared_window, block_serial;

uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    return (hash ^ hash >> 29) + 1;
}

Frame inside(const Frame& outer, const void* code, Kind kind) {
    auto& known = outer.place->children;
    auto found = std::ranges::find_if(known, [&](Place* each) { return each->code == code && each->kind == kind; });
    if (found == known.end()) {
        found = known.insert(found, &places.emplace_back(Place{outer.place, static_cast<const char*>(code), kind, entry->name}));
    }
    return {*found, mix(outer.instance, reinterpret_cast<uintptr_t>(*found))};
}

// The wrapper that begins and ends a thread is instrumented too, and has no frames.
void enter(const void* code, Kind kind) {
    if (auto& mine = frames[threadIdx.x]; !mine.empty()) mine.push_back(inside(mine.back(), code, kind));
}

void leave() {
    if (auto& mine = frames[threadIdx.x]; !mine.empty()) mine.pop_back();
}

void mark_products() {
    for (const Frame& frame : frames[threadIdx.x]) frame.place->feeds_products = true;
}

void note(const void* code, Kind kind, const void* address, size_t bytes, int width) {
    const Frame here = inside(frames[threadIdx.x].back(), code, kind);
    const unsigned lane = threadIdx.x % 32;
    here.place->bytes = width;
    // A lane that has been here already is in a `while` loop, or in a later part of a long copy.
    uint64_t key = here.instance;
    for (size_t offset = 0; offset < bytes; key = mix(key, 0)) {
        Request& request = warps[threadIdx.x / 32].requests[key];
        if (request.lanes >> lane & 1) continue;
        request.place = here.place, request.lanes |= 1u << lane;
        request.addresses[lane] = reinterpret_cast<uintptr_t>(address) + offset;
        offset += width;
    }
}

bool is_index(uintptr_t at) {
    const auto holds = [&](const uint3* index) { return at - reinterpret_cast<uintptr_t>(index) < sizeof(uint3); };
    return holds(&threadIdx) || holds(&blockIdx) || holds(&blockDim) || holds(&gridDim);
}

// Locals, constants and arguments are in registers or constant memory on a GPU.
inline void access(const void* code, bool is_store, const void* address, size_t bytes, int width) {
    const auto at = reinterpret_cast<uintptr_t>(address), stack = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
    if (at - stack < stack_bytes / 2 || frames[threadIdx.x].empty()) return;
    const auto statics = reinterpret_cast<uintptr_t>(entry->static_shared), end = reinterpret_cast<uintptr_t>(entry->static_shared_end);
    if (at - shared_window < shared_capacity || (at >= statics && at < end)) {
        note(code, is_store ? shared_store : shared_load, address, bytes, width);
    } else if (at - image >= end - image && at - arguments >= entry->argument_bytes && !is_index(at)) {
        note(code, is_store ? global_store : global_load, address, bytes, width);
    }
}

int widest_part(size_t bytes) { return std::min<size_t>(bytes & -bytes, widest_access); }

// The distinct units that some of a request's lanes touch.
std::vector<uintptr_t>& units(const Request& request, int first, int count, int unit) {
    static std::vector<uintptr_t> found;
    found.clear();
    for (int lane = first; lane < first + count; ++lane) {
        if (!(request.lanes >> lane & 1)) continue;
        const uintptr_t start = request.addresses[lane];
        for (uintptr_t at = start / unit; at <= (start + request.place->bytes - 1) / unit; ++at) found.push_back(at);
    }
    std::ranges::sort(found);
    found.erase(std::unique(found.begin(), found.end()), found.end());
    return found;
}

// Shared memory serves 128 bytes' worth of lanes at a time, and each bank gives one word in a wavefront.
void count_wavefronts(const Request& request) {
    const int together = banks * bank_bytes / std::max(request.place->bytes, bank_bytes);
    for (int first = 0; first < 32; first += together) {
        int words[banks] = {};
        for (const uintptr_t word : units(request, first, together, bank_bytes)) ++words[word % banks];
        const int deepest = std::ranges::max(words);
        request.place->spent += deepest, request.place->needed += deepest > 0;
    }
}

void count_sectors(const Request& request) {
    const int bytes = request.place->bytes;
    request.place->spent += units(request, 0, 32, sector_bytes).size();
    request.place->needed += (units(request, 0, 32, bytes).size() * bytes + sector_bytes - 1) / sector_bytes;
}

}  // namespace

#define CALLER __builtin_return_address(0)
#define ACCESSES(bytes)                                                                             \
    void __tsan_read##bytes(const void* address) { access(CALLER, false, address, bytes, bytes); } \
    void __tsan_write##bytes(const void* address) { access(CALLER, true, address, bytes, bytes); }

#pragma GCC visibility push(default)
extern "C" {

void __tsan_init() {}
void __tsan_func_entry(const void* caller) { enter(caller, call); }
void __tsan_func_exit() { leave(); }
ACCESSES(1) ACCESSES(2) ACCESSES(4) ACCESSES(8) ACCESSES(16)

// A short range is a struct that is aligned to less than its size, so it moves a member at a time.
static int range_part(size_t bytes) { return bytes > widest_access ? widest_part(bytes) : std::clamp(widest_part(bytes) / 2, 1, 4); }
void __tsan_read_range(const void* address, size_t bytes) { access(CALLER, false, address, bytes, range_part(bytes)); }
void __tsan_write_range(const void* address, size_t bytes) { access(CALLER, true, address, bytes, range_part(bytes)); }

void counters_copy(void* to, const void* from, size_t bytes) {
    access(CALLER, false, from, bytes, widest_part(bytes));
    access(CALLER, true, to, bytes, widest_part(bytes));
    memcpy(to, from, bytes);
}

void counters_begin_thread(const emulator::Entry* kernel, const char* start, const char* words) {
    if (block_serial != emulator::emulator_block_serial()) {  // The last may have been cut short.
        block_serial = emulator::emulator_block_serial();
        for (Warp& warp : warps) warp.requests.clear(), warp.ended = 0;
    }
    entry = kernel, image = reinterpret_cast<uintptr_t>(start), arguments = reinterpret_cast<uintptr_t>(words);
    const unsigned char* shared = emulator::emulator_dynamic_shared();
    shared_window = reinterpret_cast<uintptr_t>(shared) - emulator::emulator_shared_address(shared);
    Place*& root = roots[kernel];
    if (!root) root = &places.emplace_back(Place{nullptr, nullptr, call, kernel->name});
    frames[threadIdx.x] = {{root, 0}};
}

void counters_end_thread() {
    frames[threadIdx.x].clear();
    Warp& warp = warps[threadIdx.x / 32];
    if (!block_serial || ++warp.ended < std::min(32u, blockDim.x - threadIdx.x / 32 * 32)) return;
    for (const auto& [key, request] : warp.requests) {
        ++request.place->requests;
        request.place->kind < global_load ? count_wavefronts(request) : count_sectors(request);
    }
    warp.requests.clear(), warp.ended = 0;
}

void counters_begin_loop() { enter(CALLER, loop); }
void counters_next_iteration() { frames[threadIdx.x].back().instance = mix(frames[threadIdx.x].back().instance, 1); }
void counters_end_loop() { leave(); }
void counters_multiply() { mark_products(); }
void counters_load_matrices(const void* row) { note(CALLER, matrix_load, row, 16, 16); }

void counters_copy_async(const void* shared, const void* global, bool valid) {
    mark_products();
    note(CALLER, shared_copy, shared, 16, 16);
    if (valid) note(CALLER, global_copy, global, 16, 16);
}

void counters_reset() {
    places.clear(), roots.clear();
    for (auto& each : frames) each.clear();
}

// A line for each access, with tabs between its fields. The last has the offsets of its code and of the calls to it.
const char* counters_report() {
    static std::string text;
    std::ostringstream lines;
    for (const Place& place : places) {
        if (!place.requests) continue;
        Dl_info library;
        dladdr(place.code, &library);
        bool is_in_main_loop = false;
        std::ostringstream offsets;
        for (const Place* at = &place; at->parent; at = at->parent) {
            is_in_main_loop |= at->kind == loop && at->feeds_products;
            if (at->kind != loop) offsets << ' ' << at->code - 1 - static_cast<const char*>(library.dli_fbase);
        }
        lines << library.dli_fname << '\t' << place.kernel << '\t' << kind_names[place.kind] << '\t' << place.bytes << '\t'
              << is_in_main_loop << '\t' << place.requests << '\t' << place.spent << '\t' << place.needed << '\t' << offsets.str() << '\n';
    }
    return (text = lines.str()).c_str();
}
}
#pragma GCC visibility pop
