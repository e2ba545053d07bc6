// `cp.async`. The target is poisoned at once and filled only when the thread waits, so a missing wait shows.
#include "machine.h"

enum { MAX_COPIES = 128 };  // in flight for one thread

struct Copy {
  u8* target;
  const u8* source;
  u32 size, source_size;  // the difference is filled with zeros
  u32 group;
};

static struct Queue {
  u32 length;
  u32 open_group;
  struct Copy copies[MAX_COPIES];
} queues[MAX_THREADS];

void forget_copies(u32 thread) {
  queues[thread].length = 0;
  queues[thread].open_group = 0;
}

void start_copy(void* target, const void* source, u32 size, u32 source_size) {
  struct Queue* queue = &queues[this_thread()];
  if (queue->length == MAX_COPIES) fault("more copies in flight than the stand-in can hold");
  if (source_size > size) fault("cp.async reads more than it writes");
  in_global_memory((void*)source);
  memset(target, POISON, size);
  queue->copies[queue->length++] = (struct Copy){target, source, size, source_size, queue->open_group};
}

void commit_copies(void) { queues[this_thread()].open_group++; }

void wait_for_copies(u32 groups_left) {
  struct Queue* queue = &queues[this_thread()];
  u32 n_left = 0;
  for (u32 i = 0; i < queue->length; i++) {
    struct Copy copy = queue->copies[i];
    if (copy.group + groups_left < queue->open_group) {
      memcpy(copy.target, copy.source, copy.source_size);
      memset(copy.target + copy.source_size, 0, copy.size - copy.source_size);
    } else {
      queue->copies[n_left++] = copy;
    }
  }
  queue->length = n_left;
}
