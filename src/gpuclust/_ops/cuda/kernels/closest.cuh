// Picking a row's closest centres from the tensor cores' products.
//
// A *score* is half a lower bound on a squared distance, compared as the integer that has its bits. That keeps the
// order of all but negative scores, and any two of those are a tie. Integers are quicker, because from sm_90 on one
// instruction takes the least of three.
//
// The tensor cores spread a row's products over four neighbouring threads. Each keeps a `Closest`, and at the end the
// four join theirs into a `Ranking`.
#include "results.cuh"

// The bits of a float above any real score.
constexpr int NO_SCORE = 0x7e000000;

__device__ __forceinline__ int least_of(int a, int b, int c) { return min(min(a, b), c); }

// Returns the least of N values that lie STRIDE apart. N is even.
template <int N, int STRIDE> __device__ __forceinline__ int least_of(const int* values) {
  if constexpr (N == 2)
    return min(values[0], values[STRIDE]);
  else
    return least_of(least_of<N - 2, STRIDE>(values), values[(N - 2) * STRIDE], values[(N - 1) * STRIDE]);
}

// Returns the least of N values by a knockout, and lowers `next` to the second least. N is a power of two.
template <int N> __device__ __forceinline__ int play_off(const int (&values)[N], int& next) {
  if constexpr (N == 1) {
    return values[0];
  } else {
    int winners[N / 2];
#pragma unroll
    for (int i = 0; i < N / 2; i++) {
      winners[i] = min(values[2 * i], values[2 * i + 1]);
      next = min(next, max(values[2 * i], values[2 * i + 1]));
    }
    return play_off(winners, next);
  }
}

// What one of the four threads that share a row has seen: its two least scores, and in `rest` a lower limit on all its
// others. The thread has COLUMNS of each tile's centres, and a centre's *place* is its number among the thread's own.
template <int COLUMNS> struct Closest {
  int first = NO_SCORE, second = NO_SCORE, rest = NO_SCORE;
  int first_place = 0, second_place = 0;

  // Takes in a tile's scores, which are `score_of(column)`. Only the tile's best competes for `first` and `second`, and
  // its next best lowers `rest`.
  //
  // The columns are seen as a rectangle, with *lines* across and *files* down. The best score is in the best line and
  // the best file, and the next best is outside one of them. The numbers of the line and the file ride in a score's low
  // bits, which moves it by under 2^-18 of itself.
  template <class Score> __device__ __forceinline__ void offer_tile(int tile, Score score_of) {
    constexpr int FILES = 4, LINES = COLUMNS / FILES;
    int scores[COLUMNS], by_line[LINES], by_file[FILES];
#pragma unroll
    for (int column = 0; column < COLUMNS; column++) scores[column] = __float_as_int(score_of(column));
#pragma unroll
    for (int line = 0; line < LINES; line++)
      by_line[line] = with_low_bits<COLUMNS>(least_of<FILES, 1>(scores + FILES * line), FILES * line);
#pragma unroll
    for (int file = 0; file < FILES; file++)
      by_file[file] = with_low_bits<COLUMNS>(least_of<LINES, FILES>(scores + file), file);
    const int best = play_off(by_line, rest);
    const int place = with_low_bits<COLUMNS>(tile * COLUMNS, best | play_off(by_file, rest));

    rest = min(rest, max(best, second));
    const int beaten_place = best < first ? first_place : place;
    second_place = best < second ? beaten_place : second_place;
    first_place = best < first ? place : first_place;
    second = min(second, max(best, first));
    first = min(first, best);
  }

  // Returns the label of the centre at one of this thread's places.
  __device__ static int label_at(int place) { return place / 2 * 8 + threadIdx.x % 4 * 2 + place % 2; }
};

// A row's closest centres, nearest first, and in `rest` a lower limit on the scores of all others.
struct Ranking {
  int scores[1 + RIVALS], labels[1 + RIVALS], rest;

  // Joins what the four threads have seen. Each of them gets the result.
  template <int COLUMNS> __device__ static __forceinline__ Ranking of(Closest<COLUMNS> mine) {
    auto least_of_four = [](int value) {
      value = min(value, __shfl_xor_sync(WHOLE_WARP, value, 1));
      return min(value, __shfl_xor_sync(WHOLE_WARP, value, 2));
    };
    Ranking ranking;
#pragma unroll
    for (int rank = 0; rank <= RIVALS; rank++) {
      const int tagged = with_low_bits<4>(mine.first, threadIdx.x), best = least_of_four(tagged);
      ranking.scores[rank] = best;
      ranking.labels[rank] = __shfl_sync(WHOLE_WARP, mine.label_at(mine.first_place), best & 3, 4);
      if (tagged == best) mine.first = mine.second, mine.first_place = mine.second_place, mine.second = NO_SCORE;
    }
    ranking.rest = least_of_four(min(mine.first, mine.rest));
    return ranking;
  }

  // Turns the scores into bounds, and settles or lists the row at this place of the stage's list. `low` and `slack` are
  // the row's (see `RowError`), and `slacks` are the centres'.
  __device__ __forceinline__ void conclude(Index place, float low, float slack, const float* slacks, int k,
                                           const Stage& stage) const {
    // In a near tie, a line and a file of different centres can cross past the last one. `rest` then shows the tie.
    const int label = min(labels[0], k - 1);
    const float own = low < LARGEST_F16_QUERY ? 2 * __int_as_float(scores[0]) + slack + slacks[label] : infinity();
    Bounds found{upper_bound(own), lower_bound(2 * __int_as_float(rest))};
#pragma unroll
    for (int rival = 0; rival < RIVALS; rival++) {
      found.rivals[rival] = lower_bound(2 * __int_as_float(scores[1 + rival]));
      found.rival_labels[rival] = min(labels[1 + rival], k - 1);
    }
    stage.settle_or_list(stage.row(place), label, found);
  }
};

// Returns the ranking of row `wanted`, among the rows that a thread shares with its three neighbours. All four take
// part in every row's ranking, and each can then conclude a different row.
template <int COLUMNS, int ROWS>
__device__ __forceinline__ Ranking ranking_of_row(const Closest<COLUMNS> (&held)[ROWS], int wanted) {
  Ranking ranking = Ranking::of(held[0]);
#pragma unroll
  for (int r = 1; r < ROWS; r++)
    if (const Ranking other = Ranking::of(held[r]); r == wanted) ranking = other;
  return ranking;
}

// Returns `values[wanted]`. A variable index would move the array out of registers.
template <int ROWS> __device__ __forceinline__ float value_of_row(const float (&values)[ROWS], int wanted) {
  float value = values[0];
#pragma unroll
  for (int r = 1; r < ROWS; r++) value = r == wanted ? values[r] : value;
  return value;
}

// The f16 filter's error bound, applied to a row. The row's *low* is its squared norm less its share of the error, and
// its *slack* is twice that share. Lows give a lower bound on a squared distance, and adding slacks gives an upper one.
struct RowError {
  float tolerance, floor;

  __device__ float low(float norm) const { return fmaf(1 - tolerance, norm, -floor); }
  __device__ float slack(float norm) const { return 2 * fmaf(tolerance, norm, floor); }
};
