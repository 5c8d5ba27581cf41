// What a counted kernel tells the counters. The rest comes from g++'s -fsanitize=thread, which reports each access.
#pragma once
#include "runtime.h"

#pragma GCC visibility push(default)
extern "C" {
void counters_begin_thread(const emulator::Entry* entry, const char* image, const char* arguments);
void counters_end_thread();
void counters_begin_loop();
void counters_next_iteration();
void counters_end_loop();
void counters_multiply();
void counters_load_matrices(const void* row);
void counters_copy_async(const void* shared, const void* global, bool valid);
void counters_copy(void* to, const void* from, unsigned long bytes);
}
#pragma GCC visibility pop
