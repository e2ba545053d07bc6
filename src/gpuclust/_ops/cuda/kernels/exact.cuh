// The arithmetic of exact sums, as in exact.py, and the tables that hold them.
//
// Each term is split into pieces, one for each *bin*. A bin's pieces are multiples of one power of two, its *grain*.
// Adding the bin's *splitter* to a value and subtracting it again rounds the value to that grain. The pieces are so
// short that their sums are never rounded, so atomics may add them in any order. The intrinsics keep the compiler from
// fusing a product with a sum.
#define BINNING_PARAMETERS \
  double value_splitter, double value_ratio, int value_bins, double weight_splitter, double weight_ratio, \
      int weight_bins, double weight_scale
#define BINNING \
  Binning { {value_splitter, value_ratio, value_bins}, {weight_splitter, weight_ratio, weight_bins}, weight_scale }

// The bins of one sum, from the coarsest down. Each splitter is `ratio` times the one before.
struct Bins {
  double first_splitter, ratio;
  int count;

  // Returns the next bin's splitter. It stops at the one whose grain is the least float64, since nothing is finer.
  __device__ double next_splitter(double splitter) const { return max(__dmul_rn(splitter, ratio), 0x1.8p-1022); }
};

// The bins of a table of sums. A label's row in the table has d columns for each bin of the weighted values, and then a
// column for each bin of the weights. Every weight is multiplied by `weight_scale` first.
struct Binning {
  Bins values, weights;
  double weight_scale;

  __device__ int table_width(int d) const { return values.count * d + weights.count; }
};

// A rounded value, and the error of that rounding.
struct Rounded {
  double value, error;
};

// Returns a + b and its rounding error, by Knuth's method.
__device__ __forceinline__ Rounded two_sum(double a, double b) {
  const double rounded = __dadd_rn(a, b), part_of_b = rounded - a;
  return {rounded, (a - (rounded - part_of_b)) + (b - part_of_b)};
}

// Splits a value into a high and a low half of 26 bits, by Veltkamp's method. Products of halves are exact.
__device__ __forceinline__ Rounded halves(double a) {
  const double stretched = __dmul_rn(0x1p27 + 1, a), high = stretched - (stretched - a);
  return {high, a - high};
}

// Returns a * b and its rounding error, by Dekker's method. A fused multiply-add would be quicker, but would differ
// from the other paths where the error underflows.
__device__ __forceinline__ Rounded two_product(double a, double b) {
  const auto [a_high, a_low] = halves(a);
  const auto [b_high, b_low] = halves(b);
  const double rounded = __dmul_rn(a, b);
  return {rounded, (((__dmul_rn(a_high, b_high) - rounded) + __dmul_rn(a_high, b_low)) + __dmul_rn(a_low, b_high)) +
                       __dmul_rn(a_low, b_low)};
}

// Returns total / weight, with a correction for the errors of both and for the rounding of the division.
__device__ __forceinline__ double quotient(Rounded total, Rounded weight) {
  const double estimate = total.value / weight.value;
  const Rounded product = two_product(estimate, weight.value);
  const double remainder =
      (((total.value - product.value) - product.error) + total.error) - __dmul_rn(estimate, weight.error);
  return estimate + remainder / weight.value;
}

// A table of sums in global memory. A block may gather its changes in copies of the table in shared memory, and then
// adds those to it at the end. There a sum is a count of grains in two 32-bit words, because wider shared atomics are
// retry loops.
struct Table {
  double* sums;
  unsigned* words;  // the low words of all copies, and then their high words
  int n_copies;  // a power of two, or 0; more copies make threads collide less
  int d, width, size;
  Binning binning;

  // Clears the block's copies. Every thread of the block must come here.
  __device__ Table(double* sums, unsigned* words, int n_copies, int k, int d, Binning binning)
      : sums(sums),
        words(words),
        n_copies(n_copies),
        d(d),
        width(binning.table_width(d)),
        size(n_copies ? k * width : 0),
        binning(binning) {
    for (int at = threadIdx.x; at < 2 * n_copies * size; at += blockDim.x) words[at] = 0;
    __syncthreads();
  }

  // Moves some of a row's weighted values from the label that it `leaves`, which is negative for none, to the one that
  // it `joins`. They are the features from `feature` on, `step` apart. Zeros may stand for features past the last.
  // `weight` is null for a weight of 1.
  template <int N>
  __device__ __forceinline__ void move_values(const Element (&values)[N], const double* weight, int feature, int step,
                                              int joins, int leaves) const {
    double terms[N];
#pragma unroll 1
    for (int part = 0; part < (weight ? 2 : 1); part++) {  // a product is its rounded value, and then the error
#pragma unroll
      for (int i = 0; i < N; i++) {
        terms[i] = widen(values[i]);
        if (!weight) continue;
        const Rounded product = two_product(terms[i], *weight * binning.weight_scale);
        terms[i] = part ? product.error : product.value;
      }
      move_terms(terms, binning.values, feature, step, d, joins, leaves);
    }
  }

  // Moves a row's weight from the label that it `leaves`, which is negative for none, to the one that it `joins`.
  __device__ __forceinline__ void move_weight(const double* weight, int joins, int leaves) const {
    double terms[1] = {weight ? __dmul_rn(*weight, binning.weight_scale) : 1.0};
    move_terms(terms, binning.weights, binning.values.count * d, 0, 1, joins, leaves);
  }

  // Adds the block's copies to the table. Every thread of the block must come here.
  __device__ void flush() const {
    __syncthreads();
    for (int at = threadIdx.x; at < size; at += blockDim.x) {
      unsigned long long grains = 0;
      for (int copy = 0; copy < n_copies; copy++)
        grains +=
            words[at * n_copies + copy] + (static_cast<unsigned long long>(words[(size + at) * n_copies + copy]) << 32);
      if (grains) atomicAdd(sums + at, double(Index(grains)) * grain_of(at % width));
    }
  }

 private:
  // Returns the grain of the bin that a column of the table belongs to.
  __device__ double grain_of(int column) const {
    const int n_values = binning.values.count * d;
    const Bins bins = column < n_values ? binning.values : binning.weights;
    double splitter = bins.first_splitter;
    for (int bin = column < n_values ? column / d : column - n_values; bin > 0; bin--)
      splitter = bins.next_splitter(splitter);
    return __longlong_as_double(__double_as_longlong(splitter) + 1) - splitter;
  }

  // Splits the terms into pieces, adds those to the label `joins`, and takes them from `leaves`. The terms' columns
  // start at `column` and are `step` apart. Each later bin lies `pitch` columns further on.
  template <int N>
  __device__ __forceinline__ void move_terms(double (&terms)[N], Bins bins, int column, int step, int pitch, int joins,
                                             int leaves) const {
    double splitter = bins.first_splitter;
#pragma unroll 1
    for (int bin = 0; bin < bins.count; bin++, column += pitch, splitter = bins.next_splitter(splitter)) {
      double pieces[N];
      Index grains[N];
      bool has_more = false;
#pragma unroll
      for (int i = 0; i < N; i++) {
        const double shifted = __dadd_rn(terms[i], splitter);
        grains[i] = __double_as_longlong(shifted) - __double_as_longlong(splitter);
        pieces[i] = shifted - splitter;
        terms[i] -= pieces[i];
        has_more |= terms[i] != 0;
      }
      if (n_copies) {
        add_grains<1>(joins * width + column, step, grains);
        if (leaves >= 0) add_grains<-1>(leaves * width + column, step, grains);
      } else {
#pragma unroll
        for (int i = 0; i < N; i++) {
          if (grains[i]) atomicAdd(sums + Index(joins) * width + column + i * step, pieces[i]);
          if (grains[i] && leaves >= 0) atomicAdd(sums + Index(leaves) * width + column + i * step, -pieces[i]);
        }
      }
      if (!has_more) return;
    }
  }

  // Adds SIGN times the counts of grains to this thread's copy of the table, at entries `step` apart from `first` on.
  // All atomics on low words are issued before any carry is waited for.
  template <int SIGN, int N>
  __device__ __forceinline__ void add_grains(int first, int step, const Index (&grains)[N]) const {
    unsigned *low_words = words + first * n_copies + (threadIdx.x & (n_copies - 1)), earlier[N];
#pragma unroll
    for (int i = 0; i < N; i++)
      earlier[i] = grains[i] ? atomicAdd(low_words + i * step * n_copies, unsigned(SIGN * grains[i])) : 0;
#pragma unroll
    for (int i = 0; i < N; i++) {
      const unsigned low = unsigned(SIGN * grains[i]);
      const unsigned high = unsigned(SIGN * grains[i] >> 32) + (earlier[i] + low < low);
      if (high) atomicAdd(low_words + (size + i * step) * n_copies, high);
    }
  }
};
