// Runs a grid one block at a time, and decides which thread runs next.
//
// A warp runs until none of its lanes can, so it gets as far ahead of the others as the barriers allow.
// Odd blocks take their warps and lanes backwards.
#include "machine.h"

struct Special special;
u8 shared_memory[228 << 10] __attribute__((aligned(1024)));
struct Warp warps[MAX_THREADS / WARP];

static struct {
  void (*kernel)(void**);
  void** arguments;
  bool has_fibers;
  u32 n_threads, n_warps;
  u32 tids[MAX_THREADS][3];
  const char* fault;
  void* on_fault[5];
} grid;

static struct {
  bool is_backwards;
  u32 n_live, n_at_barrier;
  u32 votes, last_votes;
  void* fibers[MAX_THREADS];
  void* launcher;
} block;

void fault(const char* cause) {
  grid.fault = cause;
  __builtin_longjmp(grid.on_fault, 1);
}

INLINE void become(u32 thread) {
  memcpy(special.tid, grid.tids[thread], sizeof special.tid);
  special.laneid = thread % WARP;
  special.warpid = thread / WARP;
}

INLINE u32 first_lane(u32 mask) { return block.is_backwards ? 31 - __builtin_clz(mask) : __builtin_ctz(mask); }

INLINE u32 next_thread(void) {
  u32 warp = special.warpid;
  u32 later_lanes = block.is_backwards ? (1u << special.laneid) - 1 : ~1u << special.laneid;
  if (warps[warp].ready & later_lanes) return warp * WARP + first_lane(warps[warp].ready & later_lanes);
  for (u32 i = 0; i < grid.n_warps; i++) {
    if (warps[warp].ready) return warp * WARP + first_lane(warps[warp].ready);
    warp = (warp + (block.is_backwards ? grid.n_warps - 1 : 1)) % grid.n_warps;
  }
  fault("deadlock: threads wait at different barriers or warp instructions");
}

void yield(void) {
  if (!grid.has_fibers) return;
  u32 current = this_thread();
  u32 next = next_thread();
  if (next == current) return;
  become(next);
  switch_fiber(&block.fibers[current], block.fibers[next]);
}

void let_others_run(void) {
  u32 current = this_thread(), next = current;
  do next = (next + (block.is_backwards ? grid.n_threads - 1 : 1)) % grid.n_threads;
  while (!(warps[next / WARP].ready >> next % WARP & 1));
  if (next == current) return;
  become(next);
  switch_fiber(&block.fibers[current], block.fibers[next]);
}

// Returns whether the barrier opened.
static bool open_barrier_if_all_arrived(void) {
  if (block.n_at_barrier < block.n_live) return false;
  for (u32 warp = 0; warp < grid.n_warps; warp++) warps[warp].ready = warps[warp].live;
  block.last_votes = block.votes;
  block.votes = 0;
  block.n_at_barrier = 0;
  return true;
}

// Starts again from the block's first live thread, so that the order is the same after every barrier.
static void restart_order(void** save_here) {
  u32 warp = block.is_backwards ? grid.n_warps - 1 : 0;
  while (!warps[warp].ready) warp += block.is_backwards ? -1 : 1;
  u32 next = warp * WARP + first_lane(warps[warp].ready);
  if (save_here == &block.fibers[next]) return;
  become(next);
  switch_fiber(save_here, block.fibers[next]);
}

static void suspend_thread(void) {
  warps[special.warpid].ready &= ~(1u << special.laneid);
  if (open_barrier_if_all_arrived()) restart_order(&block.fibers[this_thread()]);
  else yield();
}

u32 block_barrier(u32 vote) {
  block.n_at_barrier++;
  block.votes += vote;
  suspend_thread();
  return block.last_votes;
}

static void run_fiber(void) {
  grid.kernel(grid.arguments);
  if (--block.n_live == 0) switch_fiber(&block.fibers[this_thread()], block.launcher);
  // Nobody waits for a thread that has left.
  struct Warp* warp = &warps[special.warpid];
  warp->live &= ~(1u << special.laneid);
  FOR_EACH_LANE(lane, warp->waiting) finish_if_all_arrived(warp, lane);
  suspend_thread();
}

static void run_block_on_fibers(void) {
  block.n_live = grid.n_threads;
  block.n_at_barrier = 0;
  block.votes = 0;
  for (u32 thread = 0; thread < grid.n_threads; thread++) {
    block.fibers[thread] = new_fiber(thread, run_fiber);
    forget_copies(thread);
  }
  for (u32 warp = 0; warp < grid.n_warps; warp++) {
    u32 n_lanes = grid.n_threads - warp * WARP;
    warps[warp].live = n_lanes < WARP ? (1u << n_lanes) - 1 : ~0u;
    warps[warp].ready = warps[warp].live;
    warps[warp].waiting = 0;
  }
  restart_order(&block.launcher);
}

static void run_block_in_sequence(void) {
  for (u32 i = 0; i < grid.n_threads; i++) {
    become(block.is_backwards ? grid.n_threads - 1 - i : i);
    grid.kernel(grid.arguments);
  }
}

static void set_shape(const u32* shape) {
  memcpy(special.nctaid, shape, sizeof special.nctaid);
  memcpy(special.ntid, shape + 3, sizeof special.ntid);
  grid.n_threads = 0;
  for (u32 z = 0; z < special.ntid[2]; z++)
    for (u32 y = 0; y < special.ntid[1]; y++)
      for (u32 x = 0; x < special.ntid[0]; x++) memcpy(grid.tids[grid.n_threads++], (u32[]){x, y, z}, 3 * sizeof x);
  grid.n_warps = (grid.n_threads + WARP - 1) / WARP;
}

// These exist only under AddressSanitizer.
__attribute__((weak, visibility("default"))) void __asan_poison_memory_region(void*, u64);
__attribute__((weak, visibility("default"))) void __asan_unpoison_memory_region(void*, u64);

// Not inlined, because a function that calls setjmp cannot call longjmp.
__attribute__((noinline)) static void run_grid(u32 shared_bytes) {
  if (__asan_poison_memory_region) {
    __asan_poison_memory_region(shared_memory, sizeof shared_memory);
    __asan_unpoison_memory_region(shared_memory, shared_bytes);
  }
  u32* index = special.ctaid;
  block.is_backwards = false;
  for (index[2] = 0; index[2] < special.nctaid[2]; index[2]++)
    for (index[1] = 0; index[1] < special.nctaid[1]; index[1]++)
      for (index[0] = 0; index[0] < special.nctaid[0]; index[0]++) {
        memset(shared_memory, POISON, shared_bytes);
        if (grid.has_fibers) run_block_on_fibers();
        else run_block_in_sequence();
        block.is_backwards = !block.is_backwards;
      }
}

const char* launch(void (*kernel)(void**), bool needs_fibers, u32 shared_bytes, const u32* shape, void** arguments) {
  grid.kernel = kernel;
  grid.arguments = arguments;
  grid.has_fibers = needs_fibers;
  set_shape(shape);
  if (__builtin_setjmp(grid.on_fault)) return grid.fault;
  run_grid(shared_bytes);
  return 0;
}
