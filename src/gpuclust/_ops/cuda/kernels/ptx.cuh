// All inline PTX, apart from that in hopper.cuh.

// Converts a float to a double exactly. A plain cast would flush subnormals, because CuPy always compiles with
// -ftz=true.
__device__ __forceinline__ double widen(float value) {
  double wide;
  asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(value));
  return wide;
}

// Rows of 16-bit floats are read in place, and become float32 exactly.
struct Half {
  unsigned short bits;

  __device__ __forceinline__ operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
};

struct Bfloat16 {
  unsigned short bits;

  __device__ __forceinline__ operator float() const { return __uint_as_float(unsigned(bits) << 16); }
};

__device__ __forceinline__ void prefetch_to_l2(const void* pointer) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(pointer));
}

// Returns the value with its remainder by COUNT, a power of two, replaced by the tag's. This is one instruction, where
// C would take two.
template <int COUNT> __device__ __forceinline__ int with_low_bits(int value, int tag) {
  int result;
  asm("lop3.b32 %0, %1, %2, %3, 0xd8;" : "=r"(result) : "r"(value), "r"(tag), "n"(COUNT - 1));
  return result;
}

// The rest needs sm_80 or later.

// Returns a word that holds two f16 values, each rounded to the nearest.
__device__ __forceinline__ unsigned two_f16(float low, float high) {
  unsigned word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}

// Adds the product of a 16 x 16 and a 16 x 8 matrix of f16 to 16 x 8 sums. All three are spread over the warp.
__device__ __forceinline__ void multiply_f16(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Loads four 8 x 8 matrices of f16 from shared memory. Each lane gives the address of one 16-byte row.
__device__ __forceinline__ void load_matrices(unsigned (&words)[4], const unsigned* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(unsigned(__cvta_generic_to_shared(row)))
               : "memory");
}

// Asynchronous copies of 16 bytes into shared memory. They have landed once their group has been closed and waited for.
__device__ __forceinline__ void start_copy(void* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(unsigned(__cvta_generic_to_shared(to))), "l"(from)
               : "memory");
}
__device__ __forceinline__ void close_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }
__device__ __forceinline__ void wait_for_copies() { asm volatile("cp.async.wait_group 0;" ::: "memory"); }
