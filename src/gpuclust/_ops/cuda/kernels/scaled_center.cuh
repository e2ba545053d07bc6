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
