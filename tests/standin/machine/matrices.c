// The tensor-core instructions `mma` and `ldmatrix`. In both, lane 4 r + p holds pair p of row r of an 8×8 tile.
#include "machine.h"

static void require_whole_warp(u32 group) {
  if (group != ~0u) fault("mma and ldmatrix need all 32 lanes");
}

static void finish_product(void** operands, u32 group) {
  require_whole_warp(group);
  struct Fragments** lanes = (struct Fragments**)operands;
  double a[16][16];
  Doubles4 b[16][2];
  Doubles4 sums[16][2];
  for (int lane = 0; lane < WARP; lane++) {
    Floats8 a_values = __builtin_ia32_vcvtph2ps256(halves_of(lanes[lane]->a, sizeof lanes[lane]->a));
    Floats8 b_values = __builtin_ia32_vcvtph2ps256(halves_of(lanes[lane]->b, sizeof lanes[lane]->b));
    int row = lane / 4;
    for (int which = 0; which < 2; which++) {
      int column = lane % 4 * 2 + which;
      for (int i = 0; i < 4; i++) a[row + i % 2 * 8][column + i / 2 * 8] = a_values[2 * i + which];
      for (int i = 0; i < 2; i++) ((double*)b[column + i * 8])[row] = b_values[2 * i + which];  // held transposed
      for (int i = 0; i < 2; i++) ((double*)sums[row + i * 8])[column] = as_f32(lanes[lane]->sums[2 * i + which]);
    }
  }
  for (int row = 0; row < 16; row++)
    for (int k = 0; k < 16; k++)
      for (int part = 0; part < 2; part++) sums[row][part] += a[row][k] * b[k][part];
  for (int lane = 0; lane < WARP; lane++)
    for (int i = 0; i < 4; i++) {
      double sum = ((double*)sums[lane / 4 + i / 2 * 8])[lane % 4 * 2 + i % 2];
      lanes[lane]->sums[i] = bits_of_f32(truncate_to_float(sum));
    }
}

void multiply_matrices(struct Fragments* fragments) { meet(~0u, finish_product, fragments); }

// Here lane 4 r + p holds a[r][p] and a[r + 8][p], and b[p][r].
static void finish_wide_product(void** operands, u32 group) {
  require_whole_warp(group);
  struct WideFragments** lanes = (struct WideFragments**)operands;
  for (int lane = 0; lane < WARP; lane++)
    for (int i = 0; i < 4; i++) {
      int row = lane / 4, column = lane % 4 * 2 + i % 2;
      double sum = as_f64(lanes[lane]->sums[i]);
      for (int k = 0; k < 4; k++)
        sum = __builtin_fma(as_f64(lanes[4 * row + k]->a[i / 2]), as_f64(lanes[4 * column + k]->b), sum);
      lanes[lane]->sums[i] = bits_of_f64(sum);
    }
}

void multiply_wide_matrices(struct WideFragments* fragments) { meet(~0u, finish_wide_product, fragments); }

struct MatrixLoad {
  u32* words;
  u32 n_matrices;
  const u32* row;  // lane 8 m + r gives the address of row r of matrix m
};

static void finish_load(void** operands, u32 group) {
  require_whole_warp(group);
  struct MatrixLoad** lanes = (struct MatrixLoad**)operands;
  for (u32 lane = 0; lane < WARP; lane++)
    for (u32 m = 0; m < lanes[lane]->n_matrices; m++) lanes[lane]->words[m] = lanes[8 * m + lane / 4]->row[lane % 4];
}

void load_matrices(u32* words, u32 n_matrices, const u32* row) {
  struct MatrixLoad mine = {words, n_matrices, row};
  meet(~0u, finish_load, &mine);
}
