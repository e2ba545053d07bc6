// runtime.py declares the constants of constants.py, rounding.py and tree.py, and two types. Stored is that of the rows
// in memory, and Element the one in which they are computed with. They differ only for rows of 16-bit floats.
#include "ptx.cuh"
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

__device__ __forceinline__ double reference_distance(const Stored* row, const double* center, int d) {
  double sum = 0;
#pragma unroll 8
  for (int feature = 0; feature < d; feature++) sum = add_squared_difference(sum, widen(row[feature]), center[feature]);
  return sum;
}

// How many of the lanes in the mask come before this one.
__device__ __forceinline__ int lanes_before(unsigned mask) { return __popc(mask & ((1u << threadIdx.x % WARP) - 1)); }

template <class T> struct alignas(sizeof(T) == 2 ? 8 : 16) Four {
  T values[4];
};

// Four features of a row, with zeros past its end. If rows are aligned to four values, they come in one load.
template <class T> __device__ __forceinline__ Four<T> four_of(const T* row, int feature, int d, bool is_aligned) {
  Four<T> four{};
  if (is_aligned) return feature < d ? *reinterpret_cast<const Four<T>*>(row + feature) : four;
#pragma unroll
  for (int i = 0; i < 4; i++)
    if (feature + i < d) four.values[i] = row[feature + i];
  return four;
}

// Moves four features into the frame, and adds their squares to the norm.
__device__ __forceinline__ void scale_four(Four<Stored> given, Four<Element> origin, Element scale, float (&scaled)[4],
                                           float& norm) {
#pragma unroll
  for (int i = 0; i < 4; i++) {
    scaled[i] = float((given.values[i] - origin.values[i]) * scale);
    norm = fmaf(scaled[i], scaled[i], norm);
  }
}

// As in points.py. `divisors` is null where the points are the rows of X.
struct Points {
  const Stored* X;
  const double* divisors;

  __device__ double value(Index row, int d, int feature) const {
    const double stored = widen(X[row * d + feature]);
    return divisors ? stored / divisors[2 * row] / divisors[2 * row + 1] : stored;
  }
};

__device__ __forceinline__ double reference_distance(Points a, Index a_row, Points b, Index b_row, int d) {
  double sum = 0;
  if (!a.divisors) {
#pragma unroll 4
    for (int feature = 0; feature < d; feature++)
      sum = add_squared_difference(sum, widen(a.X[a_row * d + feature]), widen(b.X[b_row * d + feature]));
    return sum;
  }
#pragma unroll 1
  for (int feature = 0; feature < d; feature++)
    sum = add_squared_difference(sum, a.value(a_row, d, feature), b.value(b_row, d, feature));
  return sum;
}

// The sum over the block, in all its threads. `shared` holds a value for each warp.
__device__ __forceinline__ double sum_block(double value, double* shared) {
  value = sum_across(value, WARP);
  __syncthreads();  // an earlier call has finished reading
  if (threadIdx.x % WARP == 0) shared[threadIdx.x / WARP] = value;
  __syncthreads();
  value = 0;
  for (int warp = 0; warp < THREADS / WARP; warp++) value += shared[warp];
  return value;
}

// Whether a sum of scaled squares has kept its digits. One that overflowed or underflowed is redone in float64.
__device__ __forceinline__ bool is_in_range(Element squared) {
  return sizeof(Element) == 8 || (squared > 0x1p-80f && squared < 0x1p120f);
}

// With the block's threads in lines of `width`: the sum down each column, in the threads of the first line.
__device__ __forceinline__ double sum_lines(double value, int width, double* shared) {
  for (int half = THREADS / 2; half >= width; half /= 2) {
    shared[threadIdx.x] = value;
    __syncthreads();
    if (threadIdx.x < half) value += shared[threadIdx.x + half];
    __syncthreads();
  }
  return value;
}
