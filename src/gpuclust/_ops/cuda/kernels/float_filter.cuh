// The float32 filter. A centre's *score* is a lower bound on its squared distance, less the row's part of that.

// A centre as the float32 filter sees it: its share of the error is folded into its squared norm.
struct ScaledCenter {
  bool is_far;
  float norm, slack;

  __device__ ScaledCenter(double exact_norm, double tolerance)
      : is_far(!(exact_norm <= LARGEST_CENTER_NORM)),
        norm(is_far ? FAR_CENTER : float((1 - tolerance) * exact_norm - FLOAT32_FLOOR)),
        slack(is_far ? infinity() : float(2 * (tolerance * exact_norm + FLOAT32_FLOOR))) {}

  // What a row's feature is multiplied by.
  __device__ float factor(double scaled) const { return is_far ? 0.f : float(-2 * scaled); }
};

// The least score so far, its centre, and the next least score.
struct TwoLeast {
  float best = infinity(), second = infinity();
  int label = 0;

  // For centres that come in rising order. A tie leaves `second` equal to `best`, so the filter never decides one.
  __device__ __forceinline__ void offer_in_order(float score, int candidate) {
    label = score < best ? candidate : label;
    second = min(second, max(score, best));
    best = min(score, best);
  }

  // Bounds on the squared distances from a row of this squared norm: to the best centre, and to any other.
  __device__ __forceinline__ float own_at_most(float norm, float tolerance, const float* slacks) const {
    const float bound = fmaf(1 + tolerance, norm, best) + slacks[label];
    return norm < LARGEST_ROW_NORM ? bound : infinity();
  }
  __device__ __forceinline__ float others_at_least(float norm, float tolerance) const {
    return fmaf(1 - tolerance, norm, second);
  }

  template <int FEATURES>
  __device__ __forceinline__ bool is_clear(const float (&row)[FEATURES], float tolerance, const float* slacks) const {
    float norm = 0;
#pragma unroll
    for (int f = 0; f < FEATURES; f++) norm = fmaf(row[f], row[f], norm);
    return others_at_least(norm, tolerance) > own_at_most(norm, tolerance, slacks);
  }
};

// Whether validation would accept the row. A filter settles no row with NaN or infinity, so the reference can ask this.
__device__ __forceinline__ bool is_valid(const Stored* row, int d) {
  bool is_in_range = true;
  for (int feature = 0; feature < d; feature++) is_in_range &= fabs(widen(row[feature])) <= LARGEST_VALUE;
  return is_in_range;
}
