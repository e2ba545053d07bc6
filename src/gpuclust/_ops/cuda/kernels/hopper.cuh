// The instructions that only sm_90a has: products by a *group* of four warps, and bulk copies into shared memory.
// Shared memory is addressed by its 32-bit offsets here.

__device__ __forceinline__ unsigned shared_address(const void* pointer) {
  return unsigned(__cvta_generic_to_shared(pointer));
}

// Makes this thread's earlier writes to shared memory visible to the copy engine and the tensor cores.
__device__ __forceinline__ void publish_shared_writes() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Waits for the 128 threads of one group. Barrier 0 is left for the whole block.
__device__ __forceinline__ void sync_group(int group) { asm volatile("bar.sync %0, 128;" ::"r"(group + 1) : "memory"); }

// Sets up a barrier. It passes from one phase to the next each time that the bytes that it was told to expect have
// landed.
__device__ __forceinline__ void start_barrier(unsigned barrier) {
  asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(barrier) : "memory");
}

__device__ __forceinline__ void expect_bytes(unsigned barrier, unsigned bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

__device__ __forceinline__ void start_bulk_copy(unsigned to, const void* from, unsigned bytes, unsigned barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
               "l"(from), "r"(bytes), "r"(barrier)
               : "memory");
}

// Waits until the barrier has passed the phase of this parity.
__device__ __forceinline__ void wait_for_phase(unsigned barrier, unsigned parity) {
  unsigned has_passed;
  do {
    asm volatile(
        "{\n.reg .pred passed;\nmbarrier.try_wait.parity.shared.b64 passed, [%1], %2;\nselp.u32 %0, 1, 0, passed;\n}"
        : "=r"(has_passed)
        : "r"(barrier), "r"(parity)
        : "memory");
  } while (!has_passed);
}

// A *slab* holds 64 features of each of its rows, in 128 bytes, and starts at a multiple of 1,024. A row's eight
// 16-byte chunks are permuted by the row's number, which the hardware calls the 128-byte swizzle. This returns the
// offset of a chunk.
__device__ __forceinline__ int chunk_offset(int row, int chunk) { return row * 128 + (chunk ^ row % 8) * 16; }

// Returns the descriptor by which the tensor cores read sixteen features of a slab, from this address on. Adding 2 to
// it gives the next sixteen.
__device__ __forceinline__ unsigned long long describe(unsigned address) {
  constexpr unsigned long long SWIZZLE_OF_128_BYTES = 1ull << 62, EIGHT_ROWS_APART = (1024ull >> 4) << 32;
  constexpr unsigned long long UNUSED_STRIDE = 1 << 16;
  return SWIZZLE_OF_128_BYTES | EIGHT_ROWS_APART | UNUSED_STRIDE | address >> 4;
}

#define EIGHT_SUMS(i) \
  "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3]), "+f"(sums[i + 4]), "+f"(sums[i + 5]), \
      "+f"(sums[i + 6]), "+f"(sums[i + 7])

// Starts the product of 64 rows and 128 targets over sixteen features. It is subtracted from the sums.
// A thread holds sums[4 j + 2 r + c] for row 16 warp + 8 r + lane / 4 of the group, and target 8 j + 2 (lane % 4) + c.
__device__ __forceinline__ void start_product(float (&sums)[64], unsigned long long rows, unsigned long long targets) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 "
      "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,"
      "%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,"
      "%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63}, "
      "%64, %65, 1, -1, 1, 0, 0;"
      : EIGHT_SUMS(0), EIGHT_SUMS(8), EIGHT_SUMS(16), EIGHT_SUMS(24), EIGHT_SUMS(32), EIGHT_SUMS(40), EIGHT_SUMS(48),
        EIGHT_SUMS(56)
      : "l"(rows), "l"(targets));
}

// Products are started between these two calls, and form a batch.
__device__ __forceinline__ void open_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void close_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for every batch of products but the latest.
__device__ __forceinline__ void wait_for_earlier_products() {
  asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
}

// Waits for every batch of products. Naming the sums keeps the compiler from reading them before the wait.
__device__ __forceinline__ void wait_for_all_products(float (&sums)[64]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;"
               : EIGHT_SUMS(0), EIGHT_SUMS(8), EIGHT_SUMS(16), EIGHT_SUMS(24), EIGHT_SUMS(32), EIGHT_SUMS(40),
                 EIGHT_SUMS(48), EIGHT_SUMS(56)::"memory");
}
