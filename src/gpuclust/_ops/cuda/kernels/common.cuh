// Helpers for every kernel. runtime.py puts this file in front of each of the others.
//
// It also declares the constants of constants.py, rounding.py and tree.py that a file names, and two types. Stored is
// the type of the rows in memory, and Element is the type in which they are computed with. They differ only for rows of
// 16-bit floats, which are computed with as float.
//
// X has n rows of d features, and there are k centres. The *reference* is the float64 sum of squared differences, added
// in the order of the features, and it defines every decision. A *filter* is quicker arithmetic with an error bound,
// which leaves its close calls to the reference. Filters work in a *frame*, where a row is `(x - origin) * scale`.
#include "ptx.cuh"
using Index = long long;
constexpr unsigned WHOLE_WARP = 0xffffffffu;

__device__ __forceinline__ double widen(double value) { return value; }
__device__ __forceinline__ float infinity() { return __uint_as_float(0x7f800000u); }

// Returns sum + (a - b)^2, which is one step of the reference. The intrinsics keep the compiler from fusing the steps.
__device__ __forceinline__ double add_squared_difference(double sum, double a, double b) {
  double difference = __dsub_rn(a, b);
  return __dadd_rn(sum, __dmul_rn(difference, difference));
}

// Returns, to every lane, the sum over its aligned group of `width` lanes. `width` is a power of two.
template <class T> __device__ __forceinline__ T sum_across(T value, int width) {
  for (int step = 1; step < width; step *= 2) value += __shfl_xor_sync(WHOLE_WARP, value, step);
  return value;
}

// Returns the reference's squared distance from a row to a centre.
__device__ __forceinline__ double reference_distance(const Stored* row, const double* center, int d) {
  double sum = 0;
#pragma unroll 8
  for (int feature = 0; feature < d; feature++) sum = add_squared_difference(sum, widen(row[feature]), center[feature]);
  return sum;
}

// Returns how many of the lanes in the mask come before this one.
__device__ __forceinline__ int lanes_before(unsigned mask) { return __popc(mask & ((1u << threadIdx.x % WARP) - 1)); }

// Four values, aligned so that one instruction loads them.
template <class T> struct alignas(sizeof(T) == 2 ? 8 : 16) Four {
  T values[4];
};

// Returns four features of a row, from `feature` on, with zeros past its end. If rows are aligned to four values, they
// come in one load.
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

// The points of a neighbour search, as in points.py: each row of X divided by its two divisors in turn, which makes it
// a unit vector. `divisors` is null where the points are the rows themselves.
struct Points {
  const Stored* X;
  const double* divisors;

  __device__ double value(Index row, int d, int feature) const {
    const double stored = widen(X[row * d + feature]);
    return divisors ? stored / divisors[2 * row] / divisors[2 * row + 1] : stored;
  }
};

// Returns the reference's squared distance between two points. Either both sets have divisors, or neither has.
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

// Returns the sum over the block to all its threads. `shared` has room for a value from each warp.
__device__ __forceinline__ double sum_block(double value, double* shared) {
  value = sum_across(value, WARP);
  __syncthreads();  // an earlier call has finished reading
  if (threadIdx.x % WARP == 0) shared[threadIdx.x / WARP] = value;
  __syncthreads();
  value = 0;
  for (int warp = 0; warp < THREADS / WARP; warp++) value += shared[warp];
  return value;
}

// Returns whether a sum of scaled squares is safely clear of overflow and underflow. Callers redo any other in float64.
__device__ __forceinline__ bool is_in_range(Element squared) {
  return sizeof(Element) == 8 || (squared > 0x1p-80f && squared < 0x1p120f);
}

// Views the block's threads as lines of `width`, and returns the sum down each column to the threads of the first line.
// `shared` has room for a value from each thread.
__device__ __forceinline__ double sum_lines(double value, int width, double* shared) {
  for (int half = THREADS / 2; half >= width; half /= 2) {
    shared[threadIdx.x] = value;
    __syncthreads();
    if (threadIdx.x < half) value += shared[threadIdx.x + half];
    __syncthreads();
  }
  return value;
}
