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

constexpr float UP = 1 + 0x1p-20f, DOWN = 1 - 0x1p-20f, LARGEST_SQUARE = 0x1p120f;

// From bounds on squared distances to bounds on distances, rounded outward. A NaN gives a lower bound of 0.
__device__ __forceinline__ float upper_bound(float squared) { return sqrtf(squared + FLOAT32_FLOOR) * UP; }
__device__ __forceinline__ float lower_bound(float squared) {
  return sqrtf(min(max(squared - FLOAT32_FLOOR, 0.f), LARGEST_SQUARE)) * DOWN;
}

// A row's distances to the centres, in the frame's units. Its *rivals* are the centres that came nearest after its own.
struct alignas(16) Bounds {
  float own;  // at least the distance to its own centre
  float rest;  // at most the distance to any centre but that one and the rivals
  float rivals[RIVALS];  // at most the distance to each rival
  int rival_labels[RIVALS];

  // For a stage that knows no rivals.
  __device__ static Bounds without_rivals(float own, float others) {
    Bounds bounds{own, others};
    for (float& rival : bounds.rivals) rival = infinity();
    return bounds;
  }

  // Whether any centre could be nearer than the row's own. A NaN from an overflow says that one could.
  __device__ bool is_open() const { return !(rest > own); }

  // Whether a rival could.
  __device__ bool is_contested() const {
    bool is_in_reach = false;
    for (const float rival : rivals) is_in_reach |= !(rival > own);
    return is_in_reach;
  }
};
static_assert(sizeof(Bounds) == 4 * BOUNDS_WORDS);

struct Stage {
  const int* listed;  // null for every row
  int count;
  int* labels;
  Bounds* bounds;
  bool keeps_bounds;  // for the next search; otherwise only contested rows' are written
  int *contested, *n_contested, *unsure, *n_unsure;

  __device__ Index row(Index place) const {
    place = min(place, Index(count) - 1);
    return listed ? listed[place] : place;
  }

  __device__ void settle(Index row, int label, const Bounds& found) const {
    labels[row] = label;
    if (keeps_bounds) bounds[row] = found;
  }

  // Settles the row, or lists it for the stage that can. The label is then a first guess.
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
