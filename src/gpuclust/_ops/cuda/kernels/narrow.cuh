// What the two nearest-centre searches for rows of few features share. A thread holds a whole row, and its block holds
// all centres.
#include "float_filter.cuh"

// A centre for the float32 filter, with room for ROOM features. Those past the last have a factor of 0.
template <int ROOM> struct alignas(16) Center {
  float norm, factors[ROOM];

  Center() = default;

  // Moves the float64 centre `exact` into the frame, and writes the centre's slack to `slack`.
  __device__ Center(const double* exact, int d, const Element* origin, double scale, double tolerance, float& slack) {
    auto scaled = [&](int f) { return (exact[f] - widen(origin[f])) * scale; };
    double exact_norm = 0;
    for (int f = 0; f < d; f++) exact_norm += scaled(f) * scaled(f);
    const ScaledCenter center(exact_norm, tolerance);
#pragma unroll
    for (int f = 0; f < ROOM; f++) factors[f] = f < d ? center.factor(scaled(f)) : 0.f;
    norm = center.norm;
    slack = center.slack;
  }

  // Returns this centre's score (see float_filter.cuh) for a row in the frame.
  template <int FEATURES> __device__ __forceinline__ float score(const float (&row)[FEATURES]) const {
    float sum = norm;
#pragma unroll
    for (int f = 0; f < FEATURES; f++) sum = fmaf(row[f], factors[f], sum);
    return sum;
  }
};

// Returns the row's nearest centre by the reference, the lowest in a tie, or -1 for a row that validation would refuse.
__device__ __noinline__ int nearest_by_reference(const Stored* row, const double* centers, int k, int d) {
  if (!is_valid(row, d)) return -1;
  double best = reference_distance(row, centers, d);
  int winner = 0;
  for (int label = 1; label < k; label++)
    if (const double squared = reference_distance(row, centers + label * d, d); squared < best)
      best = squared, winner = label;
  return winner;
}
