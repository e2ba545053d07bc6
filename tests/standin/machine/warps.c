// Instructions in which the lanes of a warp exchange values.
#include "machine.h"

enum { UNDEFINED = 0xdeadbeef };  // what a shuffle reads from a lane that takes no part

u32 live_lanes(void) { return warps[special.warpid].live; }

void finish_if_all_arrived(struct Warp* warp, u32 lane) {
  u32 group = warp->masks[lane] & warp->live;
  if ((warp->waiting & group) != group) return;
  FOR_EACH_LANE(other, group) {
    if (warp->operations[other] != warp->operations[lane] || (warp->masks[other] & warp->live) != group) return;
  }
  warp->operations[lane](warp->operands, group);
  warp->waiting &= ~group;
  warp->ready |= group;
}

void meet(u32 mask, Operation* operation, void* operands) {
  struct Warp* warp = &warps[special.warpid];
  u32 lane = special.laneid;
  if (!(mask >> lane & 1)) fault("a lane is not in its own mask");
  warp->masks[lane] = mask;
  warp->operations[lane] = operation;
  warp->operands[lane] = operands;
  warp->waiting |= 1u << lane;
  warp->ready &= ~(1u << lane);
  finish_if_all_arrived(warp, lane);
  yield();
}

struct Exchange {
  s64 value;
  u32 option;  // a shuffle's source lane, or the kind of reduction
  u32 result;
};

static u32 exchange(u32 mask, Operation* operation, s64 value, u32 option) {
  struct Exchange mine = {value, option};
  meet(mask, operation, &mine);
  return mine.result;
}

static void finish_shuffle(void** operands, u32 group) {
  struct Exchange** lanes = (struct Exchange**)operands;
  FOR_EACH_LANE(lane, group) {
    u32 source = lanes[lane]->option;
    lanes[lane]->result = group >> source & 1 ? lanes[source]->value : UNDEFINED;
  }
}

// `bounds` holds the segment mask in bits 8 to 12, and the clamp in bits 0 to 4.
u32 shuffle(enum Shuffle mode, u32 value, u32 operand, u32 bounds, u32 mask, u64* in_range) {
  int lane = special.laneid;
  int step = operand & 31;
  int segment = bounds >> 8 & 31;
  int limit = (lane & segment) | (bounds & 31 & ~segment);
  int source = mode == SHUFFLE_UP     ? lane - step
               : mode == SHUFFLE_DOWN ? lane + step
               : mode == SHUFFLE_XOR  ? lane ^ step
                                      : (lane & segment) | (step & ~segment);
  *in_range = mode == SHUFFLE_UP ? source >= limit : source <= limit;
  return exchange(mask, finish_shuffle, value, *in_range ? source : lane);
}

static void finish_ballot(void** operands, u32 group) {
  struct Exchange** lanes = (struct Exchange**)operands;
  u32 votes = 0;
  FOR_EACH_LANE(lane, group) votes |= (u32)(lanes[lane]->value != 0) << lane;
  FOR_EACH_LANE(lane, group) lanes[lane]->result = votes;
}

u32 ballot(u32 vote, u32 mask) { return exchange(mask, finish_ballot, vote, 0); }

static void finish_match(void** operands, u32 group) {
  struct Exchange** lanes = (struct Exchange**)operands;
  while (group) {
    s64 value = lanes[__builtin_ctz(group)]->value;
    u32 same = 0;
    FOR_EACH_LANE(lane, group) same |= (u32)(lanes[lane]->value == value) << lane;
    FOR_EACH_LANE(lane, same) lanes[lane]->result = same;
    group &= ~same;
  }
}

u32 match_any(u64 value, u32 mask) { return exchange(mask, finish_match, value, 0); }

static s64 combine(enum Reduction reduction, s64 a, s64 b) {
  switch (reduction) {
    case REDUCE_ADD: return a + b;
    case REDUCE_MIN: return a < b ? a : b;
    case REDUCE_MAX: return a > b ? a : b;
    case REDUCE_AND: return a & b;
    case REDUCE_OR: return a | b;
    default: return a ^ b;
  }
}

static void finish_reduction(void** operands, u32 group) {
  struct Exchange** lanes = (struct Exchange**)operands;
  struct Exchange* first = lanes[__builtin_ctz(group)];
  s64 total = first->value;
  FOR_EACH_LANE(lane, group & (group - 1)) total = combine(first->option, total, lanes[lane]->value);
  FOR_EACH_LANE(lane, group) lanes[lane]->result = total;
}

u32 warp_reduce(enum Reduction reduction, s64 value, u32 mask) {
  return exchange(mask, finish_reduction, value, reduction);
}
