// All that a translated kernel uses. It includes no system header, because gcc reads it once for every kernel.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long u64;
typedef unsigned __int128 u128;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long s64;
typedef __int128 s128;

#define INLINE static inline __attribute__((always_inline))

#include "arithmetic.h"

#pragma GCC visibility push(default)

// threads.c

// PTX's special registers, for the thread that is running.
struct Special {
  u32 tid[3], ntid[3], ctaid[3], nctaid[3], laneid, warpid;
};
extern struct Special special;
extern u8 shared_memory[];

// Runs a grid. Returns the cause of a fault, or null. `shape` is the grid's three lengths, then the block's.
const char* launch(void (*kernel)(void**), _Bool needs_fibers, u32 shared_bytes, const u32* shape, void** arguments);
// Ends the launch.
void fault(const char* cause) __attribute__((noreturn));
// Gives the other lanes of the warp a turn.
void yield(void);
// Waits for the block's live threads. Returns the sum of their votes.
u32 block_barrier(u32 vote);

// work.c

// What the running grid has done. Arithmetic is counted in instructions, each for one thread.
struct Work {
  u64 n_bytes, float32, float64, tensor;
};
extern struct Work work;
extern u32 launch_number;  // 0 while bytes aren't counted
// Counts the 32-byte sector of this address, the first time that the launch meets it.
void touch(const void* address);

// warps.c

enum Shuffle { SHUFFLE_UP, SHUFFLE_DOWN, SHUFFLE_XOR, SHUFFLE_INDEX };
enum Reduction { REDUCE_ADD, REDUCE_MIN, REDUCE_MAX, REDUCE_AND, REDUCE_OR, REDUCE_XOR };

u32 live_lanes(void);
u32 shuffle(enum Shuffle mode, u32 value, u32 operand, u32 bounds, u32 mask, u64* in_range);
u32 ballot(u32 vote, u32 mask);
u32 match_any(u64 value, u32 mask);
u32 warp_reduce(enum Reduction reduction, s64 value, u32 mask);

// matrices.c

// One lane's registers for an m16n8k16 product. A word of `a` or `b` holds two halves, and one of `sums` a float.
struct Fragments {
  u32 a[4], b[2], sums[4];
};
void multiply_matrices(struct Fragments* fragments);
// One lane's registers for an m16n8k4 product of doubles.
struct WideFragments {
  u64 a[2], b, sums[4];
};
void multiply_wide_matrices(struct WideFragments* fragments);
void load_matrices(u32* words, u32 n_matrices, const u32* row);

// async_copies.c

void start_copy(void* target, const void* source, u32 size, u32 source_size);
void commit_copies(void);
void wait_for_copies(u32 groups_left);

// hopper.c

void partial_barrier(u32 number, u32 n_threads);
_Bool has_passed_phase(const u32* barrier, u32 parity);
void copy_in_bulk(void* target, const u8* source, u32 size, u32* barrier);
// This thread's part of a `wgmma` that subtracts the product of two matrices in shared memory.
void multiply_in_group(u32* sums, u32 n_sums, u64 rows, u64 targets);

#pragma GCC visibility pop

INLINE void* aligned(u64 address, u32 size) {
  if (__builtin_expect(address & (size - 1), 0)) fault("misaligned address");
  return (void*)address;
}

INLINE void* in_global_memory(void* address) {
  if (launch_number) touch(address);
  return address;
}
