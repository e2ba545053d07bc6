// runtime.py puts Element (the type of the rows), THREADS and the limits of rounding.py before this text.
using Index = long long;
constexpr unsigned WHOLE_WARP = 0xffffffffu;

__device__ __forceinline__ double widen(double value) { return value; }
__device__ __forceinline__ float infinity() { return __uint_as_float(0x7f800000u); }

// One step of the reference. These intrinsics are never fused.
__device__ __forceinline__ double add_squared_difference(double sum, double a, double b) {
  double difference = __dsub_rn(a, b);
  return __dadd_rn(sum, __dmul_rn(difference, difference));
}

// The sum over each aligned group of `width` lanes, in all of them.
template <class T> __device__ __forceinline__ T sum_across(T value, int width) {
  for (int step = 1; step < width; step *= 2) value += __shfl_xor_sync(WHOLE_WARP, value, step);
  return value;
}
