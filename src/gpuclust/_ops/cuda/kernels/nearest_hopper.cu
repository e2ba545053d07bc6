// The f16 stage of the nearest-centre search, for sm_90a. It gives nearest_f16.cu's bounds, at about twice the rate.
//
// One block stays on each multiprocessor. Each of its *groups* of four warps rounds 64 rows into shared memory, and
// multiplies them by every tile of centres. The centres pass through a ring of *slabs*, each 64 features of one tile,
// that the groups share. Groups don't wait for each other otherwise, so one ranks its scores or reads its next rows
// while the others multiply.
#include "closest.cuh"
#include "hopper.cuh"
#include "packing.cuh"

constexpr int GROUP_THREADS = 4 * WARP;
constexpr int ROW_SLAB_BYTES = GROUP_ROWS * 2 * HOPPER_SLAB_FEATURES;
constexpr int CENTER_SLAB_BYTES = HOPPER_TILE * 2 * HOPPER_SLAB_FEATURES;
constexpr int COLUMNS = HOPPER_TILE / 4;  // centres of a tile whose scores one thread holds

// Packs the centres as the slabs of one tile after another, so that a bulk copy can bring each as it is.
extern "C" __global__ void pack_slabs(PACKING_PARAMETERS) {
  constexpr int ROW_WORDS = HOPPER_SLAB_FEATURES / 2;
  pack_slot(
      PACKING_ARGUMENTS, [](int word) { return 2 * word; },
      [&](Index slot, int word) {
        const Index slab = slot / HOPPER_TILE * (words / ROW_WORDS) + word / ROW_WORDS;
        return (slab * CENTER_SLAB_BYTES + chunk_offset(int(slot % HOPPER_TILE), word % ROW_WORDS / 4)) / 4 + word % 4;
      });
}

// What a slot of the ring has beside its slab. The barrier tells when a copy into the slot has landed.
struct alignas(16) Slot {
  float lows[HOPPER_TILE];  // of the slab's centres
  unsigned long long barrier;
  unsigned n_finished;  // warps that are done with the slab
};

// The ring of centre slabs, as one warp sees it. The last warp to finish with a slab starts the copy that replaces it.
struct Ring {
  unsigned slabs;  // an address in shared memory
  Slot* slots;
  int n_slots;
  const unsigned* packed;
  const float* lows;
  int n_tiles, slabs_per_tile;
  int passes_to_fetch;  // passes through all the centres that the block has yet to fetch
  int tile_to_fetch = 0, slab_to_fetch = 0;
  int next = 0;  // the slot that this warp reads next
  unsigned parity = 0;  // of the barriers' phase in this lap of the ring

  // Sets up the slots, and starts a copy into each. Every thread of the block must come here.
  __device__ __forceinline__ void start() {
#pragma unroll 1
    for (int at = 0; at < n_slots; at++) {
      if (threadIdx.x == 0)
        slots[at].n_finished = 0, start_barrier(shared_address(&slots[at].barrier)), publish_shared_writes();
      fetch_if(threadIdx.x == 0, at);
    }
    __syncthreads();
  }

  // Returns the slot of the next slab, once that has landed.
  __device__ __forceinline__ int acquire() {
    const int acquired = next;
    wait_for_phase(shared_address(&slots[acquired].barrier), parity);
    if (++next == n_slots) next = 0, parity ^= 1;
    __syncwarp();
    return acquired;
  }

  // Notes that this warp has finished with a slot. The last warp to do so refills it.
  __device__ __forceinline__ void release(int at) {
    const unsigned last = blockDim.x / WARP - 1;
    fetch_if(threadIdx.x % WARP == 0 && atomicInc(&slots[at].n_finished, last) == last, at);
  }

  // Starts to copy the next slab into a slot, if `is_ours` and any slab is left. Either way it steps to the slab after,
  // so that every thread knows which comes next.
  __device__ __forceinline__ void fetch_if(bool is_ours, int at) {
    if (is_ours && passes_to_fetch > 0) {
      const unsigned barrier = shared_address(&slots[at].barrier);
      const unsigned* slab = packed + Index(tile_to_fetch * slabs_per_tile + slab_to_fetch) * (CENTER_SLAB_BYTES / 4);
      expect_bytes(barrier, CENTER_SLAB_BYTES + sizeof(Slot::lows));
      start_bulk_copy(slabs + at * CENTER_SLAB_BYTES, slab, CENTER_SLAB_BYTES, barrier);
      start_bulk_copy(shared_address(slots[at].lows), lows + tile_to_fetch * HOPPER_TILE, sizeof(Slot::lows), barrier);
    }
    if (++slab_to_fetch < slabs_per_tile) return;
    slab_to_fetch = 0;
    if (++tile_to_fetch == n_tiles) tile_to_fetch = 0, passes_to_fetch--;
  }
};

// Rounds this thread's part of its two rows into the group's slabs, and writes the rows' squared norms to `norms`.
template <bool IS_ALIGNED>
__device__ __forceinline__ void round_rows(const Stored* const (&rows)[2], int d, const Element* origin, Element scale,
                                           int first_row, int n_slabs, unsigned char* slabs, float (&norms)[2]) {
  constexpr int IN_FLIGHT = sizeof(Stored) == 8 ? 1
                            : IS_ALIGNED        ? 4
                                                : 2;  // chunks of each row that are asked for together
  const int n_chunks = 8 * n_slabs;
  norms[0] = norms[1] = 0;
#pragma unroll 1
  for (int first = threadIdx.x % 4; first < n_chunks; first += 4 * IN_FLIGHT) {
    Four<Stored> given[IN_FLIGHT][2][2];
#pragma unroll
    for (int i = 0; i < 4 * IN_FLIGHT; i++)
      given[i / 4][i / 2 % 2][i % 2] = four_of(rows[i / 2 % 2], 8 * (first + i / 4 * 4) + i % 2 * 4, d, IS_ALIGNED);
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++) {
      const int chunk = first + 4 * i;
      Four<unsigned> words[2];
#pragma unroll
      for (int half = 0; half < 2; half++) {
        const Four<Element> from = four_of(origin, 8 * chunk + 4 * half, d, IS_ALIGNED);
#pragma unroll
        for (int r = 0; r < 2; r++) {
          float scaled[4];
          scale_four(given[i][r][half], from, scale, scaled, norms[r]);
          words[r].values[2 * half] = two_f16(scaled[0], scaled[1]);
          words[r].values[2 * half + 1] = two_f16(scaled[2], scaled[3]);
        }
      }
#pragma unroll
      for (int r = 0; r < 2; r++)
        if (chunk < n_chunks)
          *reinterpret_cast<Four<unsigned>*>(slabs + chunk / 8 * ROW_SLAB_BYTES +
                                             chunk_offset(first_row + 8 * r, chunk % 8)) = words[r];
    }
  }
  norms[0] = sum_across(norms[0], 4), norms[1] = sum_across(norms[1], 4);
}

// Finds the scores of the group's rows for the next tile of centres. A score is half the sum of the row's and the
// centre's lows, less their product.
__device__ __forceinline__ void score_tile(unsigned row_slabs, const float (&half_lows)[2], Ring& ring,
                                           float (&scores)[64]) {
  int slot = ring.acquire();
  const float2* center_lows = reinterpret_cast<const float2*>(ring.slots[slot].lows) + threadIdx.x % 4;
#pragma unroll
  for (int j = 0; j < COLUMNS / 2; j++) {
    const float2 pair = center_lows[4 * j];
#pragma unroll
    for (int i = 0; i < 4; i++) scores[4 * j + i] = fmaf(0.5f, i % 2 ? pair.y : pair.x, half_lows[i / 2]);
  }
  int earlier = -1;
#pragma unroll 1
  for (int slab = 0;; slot = ring.acquire()) {
    const unsigned long long rows = describe(row_slabs + slab * ROW_SLAB_BYTES);
    const unsigned long long centers = describe(ring.slabs + slot * CENTER_SLAB_BYTES);
    open_products();
#pragma unroll
    for (int step = 0; step < HOPPER_SLAB_FEATURES / 16; step++)
      start_product(scores, rows + 2 * step, centers + 2 * step);
    close_products();
    wait_for_earlier_products();
    if (earlier >= 0) ring.release(earlier);
    earlier = slot;
    if (++slab == ring.slabs_per_tile) break;
  }
  wait_for_all_products(scores);
  ring.release(earlier);
}

// Filters the listed rows, and settles each or lists it for a later stage. In each *pass*, every group takes 64 rows
// through all the centres. Dynamic shared memory holds the ring's `n_slots` slabs, and then each group's rows.
extern "C" __global__ void __launch_bounds__(MOST_GROUPS* GROUP_THREADS, 1) filter_hopper(
    const Stored* X, int d, const Element* origin, double scale, float tolerance, float error_floor, int n_slots,
    const unsigned* targets, const float* lows, const float* slacks, int k, STAGE_PARAMETERS) {
  extern __shared__ unsigned char unaligned[];
  __shared__ Slot slots[MOST_SLOTS];
  const Stage stage = STAGE;
  const int n_groups = blockDim.x / GROUP_THREADS, group = __shfl_sync(WHOLE_WARP, threadIdx.x / GROUP_THREADS, 0);
  const unsigned block_start = blockIdx.x * n_groups * GROUP_ROWS, stride = gridDim.x * n_groups * GROUP_ROWS;
  if (block_start >= stage.count) return;
  const int n_passes = (stage.count - 1 - block_start) / stride + 1;
  const int n_slabs = (d + HOPPER_SLAB_FEATURES - 1) / HOPPER_SLAB_FEATURES;
  const int n_tiles = (k + HOPPER_TILE - 1) / HOPPER_TILE;

  unsigned char* memory = unaligned + (-shared_address(unaligned) & 1023);
  unsigned char* row_slabs = memory + n_slots * CENTER_SLAB_BYTES + group * n_slabs * ROW_SLAB_BYTES;
  Ring ring{shared_address(memory), slots, n_slots, targets, lows, n_tiles, n_slabs, n_passes};
  ring.start();

  const RowError error{tolerance, error_floor};
  const int first_row =
      threadIdx.x % GROUP_THREADS / WARP * 16 + threadIdx.x % WARP / 4;  // the other is eight further on
  unsigned place = block_start + group * GROUP_ROWS + first_row;
  for (int pass = 0; pass < n_passes; pass++, place += stride) {
    const Stored* const rows[2] = {X + stage.row(place) * d, X + stage.row(place + 8) * d};
    float norms[2];
    sync_group(group);  // the last rows have been multiplied
    if (d % 4 == 0 && Index(X) % 16 == 0)
      round_rows<true>(rows, d, origin, Element(scale), first_row, n_slabs, row_slabs, norms);
    else
      round_rows<false>(rows, d, origin, Element(scale), first_row, n_slabs, row_slabs, norms);
    publish_shared_writes();
    sync_group(group);
    if (const unsigned coming = place + stride + threadIdx.x % 2 * 8; coming < stage.count) {
      const char* row = reinterpret_cast<const char*>(X + stage.row(coming) * d);
      for (int byte = threadIdx.x % 4 / 2 * 64; byte < d * sizeof(Stored); byte += 128) prefetch_to_l2(row + byte);
    }

    const float half_lows[2] = {error.low(norms[0]) / 2, error.low(norms[1]) / 2};
    Closest<COLUMNS> held[2];
#pragma unroll 1
    for (int tile = 0; tile < n_tiles; tile++) {
      float scores[64];
      score_tile(shared_address(row_slabs), half_lows, ring, scores);
#pragma unroll
      for (int r = 0; r < 2; r++)
        held[r].offer_tile(tile, [&](int column) { return scores[column / 2 * 4 + 2 * r + column % 2]; });
    }

    const int own_row = threadIdx.x % 4;
    const Ranking ranking = ranking_of_row(held, own_row);
    const float norm = value_of_row(norms, own_row);
    if (own_row < 2 && place + 8 * own_row < stage.count)
      ranking.conclude(place + 8 * own_row, error.low(norm), error.slack(norm), slacks, k, stage);
  }
}
