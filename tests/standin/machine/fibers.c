// Stacks, and switching between them on x86-64. A suspended fiber is its stack pointer.
#include <sys/mman.h>

#include "machine.h"

enum { STACK_BYTES = 256 << 10, GUARD_BYTES = 4096, SAVED_REGISTERS = 6 };

static char* stacks[MAX_THREADS];

void* new_fiber(u32 thread, void (*start)(void)) {
  if (!stacks[thread]) {
    char* stack = mmap(0, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (stack == MAP_FAILED) fault("no memory for a thread's stack");
    mprotect(stack, GUARD_BYTES, PROT_NONE);
    stacks[thread] = stack;
  }
  // Staggered, so that the tops of the stacks fall in different cache sets.
  void** top = (void**)(stacks[thread] + STACK_BYTES - 64 * (thread % 61));
  void** return_address = top - 2;  // leaves the stack aligned as it is after a call
  *return_address = start;
  return return_address - SAVED_REGISTERS;
}

asm(".pushsection .text\n"
    ".globl switch_fiber\n"
    ".hidden switch_fiber\n"
    "switch_fiber:\n"
    "  push %rbp\n"
    "  push %rbx\n"
    "  push %r12\n"
    "  push %r13\n"
    "  push %r14\n"
    "  push %r15\n"
    "  mov %rsp, (%rdi)\n"
    "  mov %rsi, %rsp\n"
    "  pop %r15\n"
    "  pop %r14\n"
    "  pop %r13\n"
    "  pop %r12\n"
    "  pop %rbx\n"
    "  pop %rbp\n"
    "  ret\n"
    ".popsection");
