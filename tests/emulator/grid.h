// Running one launch on the CPU.
#pragma once
#include <string>

#include "runtime.h"

namespace emulator {

constexpr unsigned max_threads = 1024;

// Gives what went wrong, or nothing. `reversed` picks the order of blocks and threads. One call at a time.
std::string run_grid(const Entry& entry, uint3 grid, unsigned threads, unsigned shared_bytes, const char* arguments,
                     bool reversed);

}  // namespace emulator
