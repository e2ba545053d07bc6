"""k-means on the CPU."""
