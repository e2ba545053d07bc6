// Counts a launch's work. Its bytes are the least that memory must move: each sector once, as with a perfect cache.
#include "machine.h"

enum { SECTOR = 32, SLOTS = 1 << 24 };  // sectors 512 MB apart share a slot

struct Work work;
u32 launch_number;
static u32 last_met[SLOTS];

void touch(const void* address) {
  u32* slot = &last_met[(u64)address / SECTOR % SLOTS];
  if (*slot != launch_number) work.n_bytes += SECTOR;
  *slot = launch_number;
}
