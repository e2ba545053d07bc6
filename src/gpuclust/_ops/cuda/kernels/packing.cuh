// Rounding rows to f16 for the tensor cores.

// The low of a slot that holds no row, which puts it far from everything.
constexpr float NO_TARGET = 0x1p100f;  // finite, so that its low bits can carry a tag

#define PACKING_PARAMETERS \
  const Stored *X, int d, const int *listed, const int *n_listed, Index first, const double *origin, double scale, \
      double tolerance, double error_floor, int words, unsigned *packed, float *lows, float *slacks
#define PACKING_ARGUMENTS \
  X, d, listed, n_listed, first, origin, scale, tolerance, error_floor, words, packed, lows, slacks

// Packs one slot with one warp: row `listed[first + slot]`, moved into the frame and rounded to f16. `listed` is null
// for every row. A word holds two features from `feature_of(word)` on, and goes to `place_of(slot, word)`.
//
// The row's *low* is its squared norm less its share of the error, and its *slack* is twice that share. A row too far
// out for f16 gets zeros and an infinite slack. Slots past the list get zeros, and are far from everything, up to the
// end of the last block's tile.
template <class Feature, class Place>
__device__ __forceinline__ void pack_slot(PACKING_PARAMETERS, Feature feature_of, Place place_of) {
  const Index slot = (Index(blockIdx.x) * THREADS + threadIdx.x) / WARP, count = *n_listed - first;
  if (slot / THREADS * THREADS >= count) return;
  const Index place = first + min(slot, count - 1);
  const Stored* row = X + (listed ? listed[place] : place) * d;
  auto scaled = [&](int feature) { return feature < d ? (widen(row[feature]) - origin[feature]) * scale : 0.0; };
  const int lane = threadIdx.x % WARP;
  double norm = 0;
  for (int feature = lane; feature < d; feature += WARP) norm += scaled(feature) * scaled(feature);
  norm = sum_across(norm, WARP);
  const bool is_far = slot >= count || !(norm <= LARGEST_F16_NORM);
  for (int word = lane; word < words; word += WARP)
    packed[place_of(slot, word)] =
        is_far ? 0 : two_f16(float(scaled(feature_of(word))), float(scaled(feature_of(word) + 1)));
  if (lane) return;
  lows[slot] = slot >= count ? NO_TARGET : is_far ? FAR_F16 : float((1 - tolerance) * norm - error_floor);
  slacks[slot] = is_far ? infinity() : float(2 * (tolerance * norm + error_floor));
}
