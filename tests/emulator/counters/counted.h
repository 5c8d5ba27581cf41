// Comes between builtins.h and a kernel that is to be counted.
#pragma once
#include "hooks.h"

extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[];

namespace emulator {

// Lanes run one at a time here. They are at the same instruction if they are in the same iteration of every loop.
struct Loop {
    [[gnu::always_inline]] constexpr Loop() {
        if (!__builtin_is_constant_evaluated()) counters_begin_loop();
    }
    [[gnu::always_inline]] constexpr void next() const {
        if (!__builtin_is_constant_evaluated()) counters_next_iteration();
    }
    [[gnu::always_inline]] constexpr ~Loop() {
        if (!__builtin_is_constant_evaluated()) counters_end_loop();
    }
};

template <const Entry& plain> constexpr Entry counted() {
    Entry entry = plain;
    entry.run = [](const char* arguments) {
        counters_begin_thread(&plain, __ehdr_start, arguments);
        plain.run(arguments);
        counters_end_thread();
    };
    return entry;
}

}  // namespace emulator

#define for(...) \
    if (emulator::Loop loop_; false) {} else for (__VA_ARGS__) if (loop_.next(); false) {} else
#define memcpy counters_copy
#define emulator_load_matrices(registers, row, ...) \
    emulator_load_matrices((counters_load_matrices(row), registers), row, __VA_ARGS__)
#define emulator_copy_async(shared, global, valid) \
    emulator_copy_async((counters_copy_async(shared, global, valid), shared), global, valid)
#define emulator_mma(sums, ...) emulator_mma((counters_multiply(), sums), __VA_ARGS__)
#define emulator_integer_mma(sums, ...) emulator_integer_mma((counters_multiply(), sums), __VA_ARGS__)
#define emulator_warpgroup_mma(sums, ...) emulator_warpgroup_mma((counters_multiply(), sums), __VA_ARGS__)
