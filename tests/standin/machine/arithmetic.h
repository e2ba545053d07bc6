// Arithmetic that takes more than a C operator. Part of kernel.h.
#pragma once

#define REINTERPRET(name, From, To)             \
  INLINE To name(From value) {                  \
    union { From from; To to; } both = {value}; \
    return both.to;                             \
  }
REINTERPRET(as_f16, u16, _Float16)
REINTERPRET(as_f32, u32, float)
REINTERPRET(as_f64, u64, double)
REINTERPRET(bits_of_f16, _Float16, u16)
REINTERPRET(bits_of_f32, float, u32)
REINTERPRET(bits_of_f64, double, u64)

INLINE u32 flush_subnormal(u32 bits) { return bits & 0x7f800000 ? bits : bits & 0x80000000; }

// NaN gives 0.
INLINE double saturate(double value) { return value > 1 ? 1 : value > 0 ? value : 0; }

INLINE s128 clamp(s128 value, s128 least, s128 greatest) {
  return value < least ? least : value > greatest ? greatest : value;
}

INLINE int bit_length(u64 value) { return value ? 64 - __builtin_clzl(value) : 0; }

INLINE u64 reverse_bits(u64 value) {
  u64 reversed = 0;
  for (int i = 0; i < 64; i++) reversed = reversed << 1 | (value >> i & 1);
  return reversed;
}

// Each nibble of `selectors` picks a byte. Its top bit asks for that byte's sign instead.
INLINE u32 permute_bytes(u32 low, u32 high, u32 selectors) {
  u64 bytes = (u64)high << 32 | low;
  u32 result = 0;
  for (int i = 0; i < 4; i++, selectors >>= 4) {
    u8 byte = bytes >> 8 * (selectors & 7);
    if (selectors & 8) byte = (s8)byte >> 7;
    result |= (u32)byte << 8 * i;
  }
  return result;
}

// The rounding bits of the CPU's MXCSR register.
enum { DOWNWARD = 0x2000, UPWARD = 0x4000, TOWARD_ZERO = 0x6000 };

// Evaluates an expression of the variables a, b and c. The asm and the volatile keep gcc from moving it.
#define ROUNDED(mode, Type, expression)           \
  ({                                              \
    u32 control = __builtin_ia32_stmxcsr();       \
    __builtin_ia32_ldmxcsr(control | mode);       \
    asm volatile("" : "+m"(a), "+m"(b), "+m"(c)); \
    volatile Type rounded = (expression);         \
    __builtin_ia32_ldmxcsr(control);              \
    rounded;                                      \
  })

// Values out of range are clamped. NaN gives 0, or only the top bit in a 64-bit type.
#define FLOAT_TO_INTEGER(Type, least, greatest, expression)         \
  ({                                                                \
    double value = (expression);                                    \
    value != value ? (Type)(sizeof(Type) == 8 ? 1ul << 63 : 0)      \
    : value <= (double)(least) ? (Type)(least)                      \
    : value >= (double)(greatest) ? (Type)(greatest) : (Type)value; \
  })
