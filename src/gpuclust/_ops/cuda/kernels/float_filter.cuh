// The float32 filter for the nearest centre. It takes |x|^2 + |c|^2 - 2 x.c for a squared distance, which is right to
// within `tolerance` times the sum of the squared norms, plus a small floor (see rounding.py).
//
// A centre's *score* is |c|^2 - 2 x.c, less the centre's share of that error. Adding the row's squared norm, less its
// own share, gives a lower bound on the squared distance.

// A centre as the float32 filter sees it. `norm` is its squared norm less its share of the error, and `slack` is twice
// that share. A centre whose products could overflow `is_far`, and gets the same large score for every row.
struct ScaledCenter {
  bool is_far;
  float norm, slack;

  __device__ ScaledCenter(double exact_norm, double tolerance)
      : is_far(!(exact_norm <= LARGEST_CENTER_NORM)),
        norm(is_far ? FAR_CENTER : float((1 - tolerance) * exact_norm - FLOAT32_FLOOR)),
        slack(is_far ? infinity() : float(2 * (tolerance * exact_norm + FLOAT32_FLOOR))) {}

  // Returns what a row's feature is multiplied by, given the centre's value for that feature in the frame.
  __device__ float factor(double scaled) const { return is_far ? 0.f : float(-2 * scaled); }
};

// The least score so far, its centre, and the next least score.
struct TwoLeast {
  float best = infinity(), second = infinity();
  int label = 0;

  // Takes in a centre's score, for centres that come in rising order. A tie leaves `second` equal to `best`, so the
  // filter never decides one.
  __device__ __forceinline__ void offer_in_order(float score, int candidate) {
    label = score < best ? candidate : label;
    second = min(second, max(score, best));
    best = min(score, best);
  }

  // These return bounds on the squared distances from a row of this squared norm: an upper one for the best centre, and
  // a lower one for any other.
  __device__ __forceinline__ float own_at_most(float norm, float tolerance, const float* slacks) const {
    const float bound = fmaf(1 + tolerance, norm, best) + slacks[label];
    return norm < LARGEST_ROW_NORM ? bound : infinity();
  }
  __device__ __forceinline__ float others_at_least(float norm, float tolerance) const {
    return fmaf(1 - tolerance, norm, second);
  }

  // Returns whether the best centre is surely the row's nearest, whatever the rounding. The row is in the frame.
  template <int FEATURES>
  __device__ __forceinline__ bool is_clear(const float (&row)[FEATURES], float tolerance, const float* slacks) const {
    float norm = 0;
#pragma unroll
    for (int f = 0; f < FEATURES; f++) norm = fmaf(row[f], row[f], norm);
    return others_at_least(norm, tolerance) > own_at_most(norm, tolerance, slacks);
  }
};

// Returns whether validation would accept the row. No filter settles a row with NaN or infinity, so only the stage that
// runs the reference has to ask.
__device__ __forceinline__ bool is_valid(const Stored* row, int d) {
  bool is_in_range = true;
  for (int feature = 0; feature < d; feature++) is_in_range &= fabs(widen(row[feature])) <= LARGEST_VALUE;
  return is_in_range;
}
