// What every stage of the nearest-centre search reads and writes: a list of rows, their labels and bounds, and lists of
// the rows that it leaves to later stages. The order of a list changes no result.
#define STAGE_PARAMETERS \
  const int *listed, const int *n_listed, int *labels, float *bounds, int keeps_bounds, int *contested, \
      int *n_contested, int *unsure, int *n_unsure
#define STAGE \
  Stage { \
    listed, *n_listed, labels, reinterpret_cast<Bounds*>(bounds), keeps_bounds != 0, contested, n_contested, unsure, \
        n_unsure \
  }

// UP and DOWN push a bound outward by more than the rounding of the few operations that made it.
constexpr float UP = 1 + 0x1p-20f, DOWN = 1 - 0x1p-20f, LARGEST_SQUARE = 0x1p120f;

// These turn bounds on squared distances into bounds on distances, rounded outward. A NaN gives a lower bound of 0.
__device__ __forceinline__ float upper_bound(float squared) { return sqrtf(squared + FLOAT32_FLOOR) * UP; }
__device__ __forceinline__ float lower_bound(float squared) {
  return sqrtf(min(max(squared - FLOAT32_FLOOR, 0.f), LARGEST_SQUARE)) * DOWN;
}

// Bounds on a row's distances to the centres, in the frame's units. Its *rivals* are the centres that came nearest
// after its own.
struct alignas(16) Bounds {
  float own;  // at least the distance to its own centre
  float rest;  // at most the distance to any centre but that one and the rivals
  float rivals[RIVALS];  // at most the distance to each rival
  int rival_labels[RIVALS];

  // Returns the bounds for a stage that knows no rivals, in which `others` covers every centre but the row's own.
  __device__ static Bounds without_rivals(float own, float others) {
    Bounds bounds{own, others};
    for (float& rival : bounds.rivals) rival = infinity();
    return bounds;
  }

  // Returns whether a centre other than the rivals could be nearer than the row's own. A NaN from an overflow says that
  // one could.
  __device__ bool is_open() const { return !(rest > own); }

  // Returns whether a rival could be nearer than the row's own centre.
  __device__ bool is_contested() const {
    bool is_in_reach = false;
    for (const float rival : rivals) is_in_reach |= !(rival > own);
    return is_in_reach;
  }
};
static_assert(sizeof(Bounds) == 4 * BOUNDS_WORDS);

// One stage's list of `count` rows, and where its results go. It adds rows that only a rival could take to `contested`,
// and other undecided rows to `unsure`.
struct Stage {
  const int* listed;  // null for every row
  int count;
  int* labels;
  Bounds* bounds;
  bool keeps_bounds;  // for the next search; otherwise only contested rows' are written
  int *contested, *n_contested, *unsure, *n_unsure;

  // Returns the row at a place of the list. Places past the end give the last row, so spare threads read valid memory.
  __device__ Index row(Index place) const {
    place = min(place, Index(count) - 1);
    return listed ? listed[place] : place;
  }

  // Stores a row's final label, and its bounds if the next search will use them.
  __device__ void settle(Index row, int label, const Bounds& found) const {
    labels[row] = label;
    if (keeps_bounds) bounds[row] = found;
  }

  // Settles the row if its bounds prove the label. Otherwise it lists the row for a later stage, with the label as a
  // first guess.
  __device__ void settle_or_list(Index row, int label, const Bounds& found) const {
    if (found.is_open()) {
      labels[row] = label;
      unsure[atomicAdd(n_unsure, 1)] = int(row);
    } else if (found.is_contested()) {
      labels[row] = label;
      bounds[row] = found;
      contested[atomicAdd(n_contested, 1)] = int(row);
    } else {
      settle(row, label, found);
    }
  }
};
