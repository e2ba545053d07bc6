// Twins of the functions in ptx.cuh.

static double widen(float value) { return value; }

static unsigned two_halves(float low, float high) {
  return __builtin_bit_cast(unsigned short, _Float16(low)) | unsigned(__builtin_bit_cast(unsigned short, _Float16(high))) << 16;
}

static double half_in(unsigned word, int which) {
  const unsigned bits = word >> 16 * which & 0xffff;
  const double size = (bits & 0x7c00) == 0x7c00 ? NAN : __builtin_bit_cast(double, (bits & 0x7fffull) << 42) * 0x1p1008;
  return bits & 0x8000 ? -size : size;
}

// Lane 4g + q holds sums for rows g and g + 8, and columns 2q and 2q + 1. Like a card, this rounds toward zero.
static void multiply_halves(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  struct Words { unsigned a[4], b[2]; };
  const auto words_of = emulator::exchange(~0u, Words{{a[0], a[1], a[2], a[3]}, {b0, b1}});
  const int g = threadIdx.x % 32 / 4, q = threadIdx.x % 4;
  for (int i = 0; i < 4; i++) {
    double sum = sums[i];
    for (int word = 0; word < 8; word++) {
      const unsigned row = words_of(4 * g + word % 4).a[i / 2 + 2 * (word / 4)];
      const unsigned column = words_of(4 * (2 * q + i % 2) + word % 4).b[word / 4];
      sum += half_in(row, 0) * half_in(column, 0) + half_in(row, 1) * half_in(column, 1);
    }
    sums[i] = __builtin_bit_cast(double, __builtin_bit_cast(unsigned long long, sum) >> 29 << 29);
  }
}

static void require_alignment(const void* address) {
  if (reinterpret_cast<size_t>(address) % 16) emulator::error = "an address is not aligned to 16 bytes";
}

static void load_matrices(unsigned (&words)[4], const unsigned* row) {
  require_alignment(row);
  const auto row_of = emulator::exchange(~0u, row);
  for (int matrix = 0; matrix < 4; matrix++) words[matrix] = row_of(8 * matrix + threadIdx.x % 32 / 4)[threadIdx.x % 4];
}

// The destination holds NaN until the copy has been waited for.
static void start_copy(unsigned* to, const unsigned* from) {
  require_alignment(to), require_alignment(from);
  memset(to, 0xff, 16);
  emulator::fibers[threadIdx.x].open_copies.push_back({to, from});
}
static void close_copy_group() {
  auto& fiber = emulator::fibers[threadIdx.x];
  fiber.closed_copies.insert(fiber.closed_copies.end(), fiber.open_copies.begin(), fiber.open_copies.end());
  fiber.open_copies.clear();
}
static void wait_for_copies() {
  auto& copies = emulator::fibers[threadIdx.x].closed_copies;
  for (auto [to, from] : copies) memcpy(to, from, 16);
  copies.clear();
}
