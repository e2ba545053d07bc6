// What every stage of the nearest-centre search reads and writes: a list of rows, their labels and bounds, and a
// list for the next stage of the rows that it could not settle. The order of a list changes no result.
#define STAGE_PARAMETERS \
  const int *listed, const int *n_listed, int *labels, float *uppers, float *lowers, int *unsure, int *n_unsure
#define STAGE Stage{listed, *n_listed, labels, uppers, lowers, unsure, n_unsure}

constexpr float UP = 1 + 0x1p-20f, DOWN = 1 - 0x1p-20f, LARGEST_SQUARE = 0x1p120f;

struct Stage {
  const int* listed;  // null for every row
  int count;
  int* labels;
  float *uppers, *lowers;  // distances in the frame's units; null where bounds aren't kept
  int *unsure, *n_unsure;

  __device__ Index row(Index place) const {
    place = min(place, Index(count) - 1);
    return listed ? listed[place] : place;
  }

  // `own` is at least the squared distance to this centre, and `others` at most that to any other.
  __device__ void settle(Index row, int label, float own, float others) const {
    labels[row] = label;
    if (!uppers) return;
    uppers[row] = sqrtf(own + FLOAT32_FLOOR) * UP;
    lowers[row] = sqrtf(min(max(others - FLOAT32_FLOOR, 0.f), LARGEST_SQUARE)) * DOWN;
  }

  // A NaN from an overflow settles nothing. A row that is left keeps the label as a first guess.
  __device__ void settle_if_clear(Index row, int label, float own, float others) const {
    if (others > own) settle(row, label, own, others);
    else labels[row] = label, unsure[atomicAdd(n_unsure, 1)] = int(row);
  }
};
