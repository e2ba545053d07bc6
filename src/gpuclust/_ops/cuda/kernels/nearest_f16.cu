// The first stage of the nearest centre, on tensor cores. The reference decides at once between two close centres;
// a row with more goes to the float32 stage.
#include "results.cuh"
#include "tensor_tile.cuh"

struct ThreeLeast {
  float first, second, third;
  int first_label, second_label;

  __device__ __forceinline__ void offer(float score, int label) {
    if (!(score < third)) return;
    third = max(score, second);
    if (score < first) second = first, second_label = first_label, first = score, first_label = label;
    else if (score < second) second = score, second_label = label;
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, 2) filter_f16(
    const Element* X, int d, const double* centers, double scale, Index first, Index stop, int words, const unsigned* rows,
    const float* row_lows, const float* row_slacks, const unsigned* targets, const float* lows, const float* slacks, int k,
    STAGE_PARAMETERS) {
  __shared__ F16Slabs slabs;
  const Index start = Index(blockIdx.x) * THREADS, slot = start + threadIdx.x;
  if (first + start >= *n_listed) return;
  ThreeLeast held[HELD_ROWS];
#pragma unroll
  for (int r = 0; r < HELD_ROWS; r++) held[r] = {infinity(), infinity(), infinity(), 0, 0};
  tile_products(rows + start * words, targets, words, (k + TILE_TARGETS - 1) / TILE_TARGETS, slabs,
                [&](int r, int label, float product) { held[r].offer(fmaf(-2.f, product, lows[label]), label); });
#pragma unroll
  for (int r = 0; r < HELD_ROWS; r++)
#pragma unroll
    for (int step = 1; step < 4; step *= 2) {
      const ThreeLeast mine = held[r];
      auto theirs = [&](auto value) { return __shfl_xor_sync(WHOLE_WARP, value, step); };
      held[r].offer(theirs(mine.first), theirs(mine.first_label));
      held[r].offer(theirs(mine.second), theirs(mine.second_label));
      held[r].third = min(held[r].third, theirs(mine.third));
    }
  auto own = [&](auto member) { return for_own_row<decltype(held[0].*member + 0)>([&](int r) { return held[r].*member; }); };
  const float low = row_lows[slot], second = own(&ThreeLeast::second) + low, third = own(&ThreeLeast::third) + low;
  const int one = own(&ThreeLeast::first_label), other = own(&ThreeLeast::second_label);
  const float best = own(&ThreeLeast::first) + low;

  const Stage stage = STAGE;
  if (first + slot >= min(stop, Index(stage.count))) return;
  const Index row = stage.row(first + slot);
  const float reach = low < LARGEST_F16_QUERY ? best + row_slacks[slot] + slacks[one] : infinity();
  if (second > reach || !(third > reach)) return stage.settle_if_clear(row, one, reach, second);
  const double to_one = reference_distance(X + row * d, centers + Index(one) * d, d);
  const double to_other = reference_distance(X + row * d, centers + Index(other) * d, d);
  stage.settle(row, to_one < to_other || (to_one == to_other && one < other) ? one : other,
               float(min(to_one, to_other) * scale * scale), min(float(max(to_one, to_other) * scale * scale), third));
}
