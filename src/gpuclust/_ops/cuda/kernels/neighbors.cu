// The searches of walks.cuh, on plain float tiles.
#define TENSOR_CORES 0
#include "walks.cuh"
