// Hopper's own instructions: `wgmma`, bulk copies with their barriers, and barriers for part of a block.
// Products and copies are done at once, so a missing wait for a product does not show.
#include "machine.h"

enum { MOST_POLLS = 1 << 24 };  // in a row, with none that succeeds

static u32 n_polls;

static bool poll(bool has_passed) {
  n_polls = has_passed ? 0 : n_polls + 1;
  if (n_polls > MOST_POLLS) n_polls = 0, fault("deadlock: threads poll a barrier that never opens");
  if (!has_passed) let_others_run();
  return has_passed;
}

void partial_barrier(u32 number, u32 n_threads) {
  static struct { u32 n_arrived, phase; } barriers[16];
  u32 phase = barriers[number].phase;
  if (++barriers[number].n_arrived == n_threads) barriers[number].n_arrived = 0, barriers[number].phase++;
  while (!poll(barriers[number].phase != phase)) {}
}

// A copy's barrier holds the number of phases that it has passed, and the bytes that it still expects.
bool has_passed_phase(const u32* barrier, u32 parity) { return poll(barrier[0] % 2 != parity); }

void copy_in_bulk(void* target, const u8* source, u32 size, u32* barrier) {
  if (size > barrier[1]) fault("a bulk copy brings more bytes than its barrier expects");
  for (u32 at = 0; at < size; at += 32) in_global_memory((void*)(source + at));
  memcpy(target, source, size);
  barrier[1] -= size;
  barrier[0] += barrier[1] == 0;
}

// Reads sixteen features of one row of the matrix that a descriptor gives. Only the 128-byte swizzle is known.
INLINE void read_described(u64 descriptor, u32 row, Doubles4* values) {
  if (descriptor >> 62 != 1) fault("wgmma with another layout than the 128-byte swizzle");
  u32 start = (descriptor & 0x3fff) << 4, eight_rows = (descriptor >> 32 & 0x3fff) << 4;
  for (u32 half = 0; half < 2; half++) {
    u32 address = start + row / 8 * eight_rows + row % 8 * 128 + 16 * half;
    Floats8 eight = __builtin_ia32_vcvtph2ps256(halves_of((u32*)(shared_memory + (address ^ (address >> 7 & 7) << 4)), 16));
    for (u32 i = 0; i < 8; i++) values[2 * half + i / 4][i % 4] = eight[i];
  }
}

void multiply_in_group(u32* sums, u32 n_sums, u64 rows, u64 targets) {
  Doubles4 a[2][4], b[4];
  for (u32 r = 0; r < 2; r++) read_described(rows, special.warpid % 4 * 16 + special.laneid / 4 + 8 * r, a[r]);
  for (u32 column = 0; column < n_sums / 2; column++) {
    read_described(targets, column / 2 * 8 + special.laneid % 4 * 2 + column % 2, b);
    for (u32 r = 0; r < 2; r++) {
      Doubles4 parts = (a[r][0] * b[0] + a[r][1] * b[1]) + (a[r][2] * b[2] + a[r][3] * b[3]);
      u32* sum = sums + column / 2 * 4 + 2 * r + column % 2;
      *sum = bits_of_f32(truncate_to_float(as_f32(*sum) - (parts[0] + parts[1]) - (parts[2] + parts[3])));
    }
  }
}
