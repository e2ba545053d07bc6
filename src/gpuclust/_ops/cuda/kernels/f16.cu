// Rows for the tensor-core tile, and the tile on its own for the check of a new card.
#include "tensor_tile.cuh"

constexpr float NO_TARGET = 0x1p100f;  // finite, so that its low bits can carry a tag

// One warp packs one slot: row `listed[first + slot]`, centred and scaled. Slots past the list get zeros, and are
// far from everything, up to the end of the last block's tile.
extern "C" __global__ void pack_f16(const Element* X, int d, const int* listed, const int* n_listed, Index first,
                                       const double* origin, double scale, double tolerance, double error_floor,
                                       int words, unsigned* packed, float* lows, float* slacks) {
  const Index slot = (Index(blockIdx.x) * THREADS + threadIdx.x) / 32, count = *n_listed - first;
  if (slot / THREADS * THREADS >= count) return;
  const Index place = first + min(slot, count - 1);
  const Element* row = X + (listed ? listed[place] : place) * d;
  auto scaled = [&](int feature) { return feature < d ? (widen(row[feature]) - origin[feature]) * scale : 0.0; };
  const int lane = threadIdx.x % 32;
  double norm = 0;
  for (int feature = lane; feature < d; feature += 32) norm += scaled(feature) * scaled(feature);
  norm = sum_across(norm, 32);
  const bool is_far = slot >= count || !(norm <= LARGEST_F16_NORM);
  for (int word = lane; word < words; word += 32)
    packed[slot * words + word] = is_far ? 0 : two_f16(float(scaled(first_feature_of(word))), float(scaled(first_feature_of(word) + 1)));
  if (lane) return;
  lows[slot] = slot >= count ? NO_TARGET : is_far ? FAR_F16 : float((1 - tolerance) * norm - error_floor);
  slacks[slot] = is_far ? infinity() : float(2 * (tolerance * norm + error_floor));
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) plain_products(Element* products, const unsigned* queries,
                                                                        const unsigned* targets, int words, int n_targets) {
  __shared__ F16Slabs slabs;
  tile_products(queries, targets, nullptr, words, n_targets / TILE_TARGETS, slabs, [&](int tile, Products& found) {
#pragma unroll
    for (int pair = 0; pair < HELD_ROWS * 16; pair++)
      products[held_row(pair / 16) * n_targets + tile * TILE_TARGETS + Products::target(pair % 16)] = found.at(pair / 16, pair % 16);
  });
}
