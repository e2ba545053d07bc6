// All inline PTX. The emulator has a twin of each function.
#ifndef EMULATED

// A plain cast would flush subnormals, because CuPy always compiles with -ftz=true.
__device__ __forceinline__ double widen(float value) {
  double wide;
  asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(value));
  return wide;
}

#endif
