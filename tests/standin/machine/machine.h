// What the machine's own files share.
#pragma once

#include <stdbool.h>
#include <string.h>

#include "kernel.h"

enum { WARP = 32, MAX_THREADS = 1024, POISON = 0xff };

#define FOR_EACH_LANE(lane, mask) \
  for (u32 rest = (mask), lane; rest && (lane = __builtin_ctz(rest), true); rest &= rest - 1)

// Computes the results of a warp instruction for a group of lanes. `operands[lane]` is that lane's own struct.
typedef void Operation(void** operands, u32 group);

// The masks have a bit for each lane.
struct Warp {
  u32 live;     // has not left the kernel
  u32 ready;    // can run
  u32 waiting;  // is at a warp instruction, which these arrays describe:
  u32 masks[WARP];
  Operation* operations[WARP];
  void* operands[WARP];
};
extern struct Warp warps[MAX_THREADS / WARP];

INLINE u32 this_thread(void) { return special.warpid * WARP + special.laneid; }

typedef short Halves8 __attribute__((vector_size(16)));
typedef float Floats8 __attribute__((vector_size(32)));
typedef double Doubles4 __attribute__((vector_size(32)));

INLINE Halves8 halves_of(const u32* words, u32 n_bytes) {
  Halves8 halves = {0};
  memcpy(&halves, words, n_bytes);
  return halves;
}

// Tensor cores round their sums toward zero.
INLINE float truncate_to_float(double value) { return as_f64(bits_of_f64(value) >> 29 << 29); }

// threads.c
// Gives the next thread of the block that can run a turn, whichever warp it is in.
void let_others_run(void);

// fibers.c
// Returns a fiber, which will call `start` when it is first switched to. `start` must not return.
void* new_fiber(u32 thread, void (*start)(void));
void switch_fiber(void** save_here, void* next);

// warps.c
// Waits for the live lanes of `mask`. The last to arrive runs the operation for all of them.
void meet(u32 mask, Operation* operation, void* operands);
// Finishes the lane's instruction if all of its group have arrived.
void finish_if_all_arrived(struct Warp* warp, u32 lane);

// async_copies.c
void forget_copies(u32 thread);
