// The search for the k nearest rows, on plain float tiles.
#define TENSOR_CORES 0
#include "k_nearest.cuh"
