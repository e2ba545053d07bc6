// The searches of walks.cuh, with the tensor-core tile as a first filter on each leaf.
#define TENSOR_CORES 1
#include "tensor_tile.cuh"
#include "walks.cuh"
