// Packing rows for the tensor-core tile, and running that tile on its own to check a card.
#include "tensor_tile.cuh"
#include "packing.cuh"

// Rounds rows to f16 in the layout of tensor_tile.cuh: one row after another, with features in the tile's order.
extern "C" __global__ void pack_f16(PACKING_PARAMETERS) {
  pack_slot(
      PACKING_ARGUMENTS, [](int word) { return first_feature_of(word); },
      [&](Index slot, int word) { return slot * words + word; });
}

// Writes the dot products of 256 packed queries with all targets, as a matrix of queries by targets. It takes one
// block.
extern "C" __global__ void __launch_bounds__(THREADS, 1) plain_products(Element* products, const unsigned* queries,
                                                                        const unsigned* targets, int words,
                                                                        int n_targets) {
  __shared__ F16Slabs slabs;
  tile_products(queries, targets, nullptr, words, n_targets / TILE_TARGETS, slabs, [&](int tile, Products& found) {
#pragma unroll
    for (int pair = 0; pair < HELD_ROWS * 16; pair++)
      products[held_row(pair / 16) * n_targets + tile * TILE_TARGETS + Products::target(pair % 16)] =
          found.at(pair / 16, pair % 16);
  });
}
