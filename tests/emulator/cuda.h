// Runs unchanged CUDA kernels on one CPU thread: a fiber for each CUDA thread, one block at a time.
// It sees wrong indices, missing barriers and wrong argument types. It can't see speed, races between
// blocks, memory ordering, flushed subnormals, a card's own rounding, or mistakes in ptx.cuh.
#pragma once
#define EMULATED
#include <math.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <string>
#include <utility>
#include <vector>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

#define __global__
#define __device__
#define __noinline__
#define __forceinline__ inline
#define __launch_bounds__(...)
// Shared memory has a section of its own, so that it can be filled with NaN before each block.
#define __shared__ static __attribute__((section("emulated_shared")))
extern "C" char __start_emulated_shared[] __attribute__((weak)), __stop_emulated_shared[] __attribute__((weak));

static struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;
using std::max;
using std::min;

namespace emulator {
constexpr int MOST_THREADS = 1024, WARP = 32, STACK_BYTES = 256 << 10;

struct Barrier { int arrived; unsigned round; };
struct Fiber {
  void* resume[5];
  ucontext_t context;
  const void* stack;
  size_t stack_bytes;
  std::vector<std::pair<unsigned*, const unsigned*>> open_copies, closed_copies;
  bool exists, done;
  const Barrier* waits_at;
  unsigned round;
};
struct Warp { Barrier barrier; char posted[2][WARP][24]; };

static Fiber fibers[MOST_THREADS], scheduler;
static Warp warps[MOST_THREADS / WARP];
static Barrier block_barrier;
static unsigned last_vote[2];  // the round, plus 1, in which a thread last voted yes
static std::function<void()> kernel;
static std::string error;

#ifdef __SANITIZE_ADDRESS__  // ASan must be told of each change of stack
static void arrive(Fiber& here, void* saved) {
  const bool is_scheduler = &here == &scheduler;
  __sanitizer_finish_switch_fiber(saved, is_scheduler ? nullptr : &scheduler.stack, is_scheduler ? nullptr : &scheduler.stack_bytes);
}
static void switch_to(Fiber& to, Fiber& from, bool = false) {
  void* saved;
  volatile bool is_back = false;
  __sanitizer_start_switch_fiber(&saved, to.stack, to.stack_bytes);
  getcontext(&from.context);
  if (!is_back) is_back = true, setcontext(&to.context);
  arrive(from, saved);
}
#else  // swapcontext makes a system call, so ucontext only starts a fiber, and jumps do the switching
static void arrive(Fiber&, void*) {}
__attribute__((noipa)) static void jump_to(Fiber& to, bool is_new) {
  if (is_new) setcontext(&to.context);
  __builtin_longjmp(to.resume, 1);
}
__attribute__((noipa)) static void switch_to(Fiber& to, Fiber& from, bool is_new = false) {
  if (!__builtin_setjmp(from.resume)) jump_to(to, is_new);
}
#endif
static void yield() { switch_to(scheduler, fibers[threadIdx.x]); }

static void serve() {
  arrive(fibers[threadIdx.x], nullptr);
  for (;;) {
    yield();
    kernel();
    fibers[threadIdx.x].done = true;
  }
}

static void create(Fiber& fiber) {
  char* stack = new char[STACK_BYTES];
  fiber.stack = stack, fiber.stack_bytes = STACK_BYTES;
  getcontext(&fiber.context);
  fiber.context.uc_stack = {stack, 0, STACK_BYTES};
  makecontext(&fiber.context, serve, 0);
  switch_to(fiber, scheduler, true);
}

__attribute__((no_sanitize("address"))) static void fill_shared_with_nan() {
  for (volatile char* byte = __start_emulated_shared; byte < __stop_emulated_shared; byte++) *byte = -1;
}

static void wait(Barrier& barrier, int threads) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.waits_at = &barrier, fiber.round = barrier.round;
  if (++barrier.arrived == threads) barrier = {0, barrier.round + 1};
  yield();
}

// Each lane posts a value, and gets a function that reads any lane's.
template <class T> static auto exchange(unsigned mask, T value) {
  static_assert(sizeof(T) <= 24);
  if (mask != ~0u) error = "only whole-warp masks are emulated";
  Warp& warp = warps[threadIdx.x / WARP];
  auto posted = warp.posted[warp.barrier.round % 2];
  memcpy(posted[threadIdx.x % WARP], &value, sizeof value);
  wait(warp.barrier, WARP);
  return [posted](int lane) { T other; memcpy(&other, posted[lane % WARP], sizeof other); return other; };
}

// A warp runs as far ahead as it can, which exposes a missing barrier.
static bool run_warp(int first, bool backwards, int& unfinished) {
  bool any_ran = false;
  for (bool ran = true; ran;) {
    ran = false;
    for (int lane = 0; lane < WARP; lane++) {
      Fiber& fiber = fibers[threadIdx.x = first + (backwards ? WARP - 1 - lane : lane)];
      if (fiber.done || (fiber.waits_at && fiber.waits_at->round == fiber.round)) continue;
      fiber.waits_at = nullptr;
      switch_to(fiber, scheduler);
      unfinished -= fiber.done;
      ran = any_ran = true;
    }
  }
  return any_ran;
}

static void run_block(bool backwards) {
  fill_shared_with_nan();
  last_vote[0] = last_vote[1] = 0;
  block_barrier = {};
  for (Warp& warp : warps) warp.barrier = {};
  const int threads = blockDim.x;
  for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++) {
    Fiber& fiber = fibers[threadIdx.x];
    if (!fiber.exists) create(fiber);
    fiber.exists = true, fiber.done = false, fiber.waits_at = nullptr;
  }
  for (int unfinished = threads; unfinished;) {
    bool any_ran = false;
    for (int first = 0; first < threads; first += WARP)
      any_ran |= run_warp(backwards ? threads - WARP - first : first, backwards, unfinished);
    if (any_ran) continue;
    error = "deadlock: some threads never reach a barrier or a warp operation";
    for (Fiber& fiber : fibers) fiber.exists = false;
    return;
  }
}

// NumPy's code for a type, with * before a pointer's.
template <class T> static std::string type_code() {
  if constexpr (std::is_pointer_v<T>) return "*" + type_code<std::remove_cv_t<std::remove_pointer_t<T>>>();
  else return (std::is_floating_point_v<T> ? "f" : std::is_signed_v<T> ? "i" : "u") + std::to_string(sizeof(T));
}

template <class... Types> static const char* signature(void (*)(Types...)) {
  static const std::string codes = ((type_code<Types>() + " ") + ...);
  return codes.c_str();
}

template <class... Types, size_t... I> static void call(void (*function)(Types...), void** cells, std::index_sequence<I...>) {
  function(*static_cast<Types*>(cells[I])...);
}

template <class... Types>
static const char* launch(void (*function)(Types...), unsigned blocks, unsigned threads, bool backwards, void** cells) {
  if (!blocks || !threads || threads > MOST_THREADS || threads % WARP) return "invalid launch shape";
  gridDim.x = blocks, blockDim.x = threads;
  kernel = [=] { call(function, cells, std::index_sequence_for<Types...>{}); };
  error.clear();
  for (unsigned block = 0; block < blocks && error.empty(); block++) {
    blockIdx.x = backwards ? blocks - 1 - block : block;
    run_block(backwards != block % 2);
  }
  return error.c_str();
}
}  // namespace emulator

#define EXPORT_KERNEL(name)                                                                                  \
  extern "C" const char* signature_of_##name() { return emulator::signature(name); }                         \
  extern "C" const char* launch_##name(unsigned blocks, unsigned threads, int backwards, void** cells) {     \
    return emulator::launch(name, blocks, threads, backwards, cells);                                        \
  }

static void __syncthreads() { emulator::wait(emulator::block_barrier, blockDim.x); }
template <class T> static T __shfl_xor_sync(unsigned mask, T value, int lanes) {
  return emulator::exchange(mask, value)(threadIdx.x ^ lanes);
}

template <class T> static T __shfl_sync(unsigned mask, T value, int lane) { return emulator::exchange(mask, value)(lane); }
static void __syncwarp() { emulator::exchange(~0u, 0); }
static bool __syncthreads_or(bool vote) {
  const unsigned round = emulator::block_barrier.round;
  if (vote) emulator::last_vote[round % 2] = round + 1;
  __syncthreads();
  return emulator::last_vote[round % 2] == round + 1;
}
static unsigned __match_any_sync(unsigned mask, int value) {
  const auto value_of = emulator::exchange(mask, value);
  unsigned same = 0;
  for (int lane = 0; lane < emulator::WARP; lane++) same |= unsigned(value_of(lane) == value) << lane;
  return same;
}
static bool __any_sync(unsigned mask, bool vote) {
  const auto vote_of = emulator::exchange(mask, vote);
  for (int lane = 0; lane < emulator::WARP; lane++) vote |= vote_of(lane);
  return vote;
}

// Atomics yield first, so that other lanes get in between.
static int atomicAdd(int* address, int value) {
  emulator::yield();
  return std::exchange(*address, *address + value);
}
static int atomicMin(int* address, int value) {
  emulator::yield();
  return std::exchange(*address, min(*address, value));
}
static int atomicCAS(int* address, int expected, int value) {
  emulator::yield();
  return std::exchange(*address, *address == expected ? value : *address);
}

static int __popc(unsigned bits) { return __builtin_popcount(bits); }
static int __ffs(int bits) { return __builtin_ffs(bits); }
static float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
static double __dadd_rn(double a, double b) { return a + b; }
static double __dsub_rn(double a, double b) { return a - b; }
static double __dmul_rn(double a, double b) { return a * b; }

#include "ptx.h"
