// Switching between stacks. A warp instruction costs 32 switches, and swapcontext makes a system call for each.
#pragma once
#include <cstddef>

#if defined(__x86_64__) && !defined(EMULATOR_UCONTEXT)

struct Fiber {
    void** stack_pointer;

    // `body` must never return.
    void prepare(char* stack, size_t bytes, void (*body)()) {
        stack_pointer = reinterpret_cast<void**>(stack + bytes) - 8;
        stack_pointer[6] = reinterpret_cast<void*>(body);  // Above the six saved registers.
        stack_pointer[7] = nullptr;
    }
};

extern "C" __attribute__((visibility("hidden"))) void switch_fiber(Fiber* from, Fiber* to);
asm(R"(
    .pushsection .text
switch_fiber:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov (%rsi), %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .popsection
)");

#else
#include <ucontext.h>

struct Fiber {
    ucontext_t context;

    void prepare(char* stack, size_t bytes, void (*body)()) {
        getcontext(&context);
        context.uc_stack = {.ss_sp = stack, .ss_flags = 0, .ss_size = bytes};
        makecontext(&context, body, 0);
    }
};

inline void switch_fiber(Fiber* from, Fiber* to) { swapcontext(&from->context, &to->context); }

#endif
