"""Clustering by density on the CPU."""
