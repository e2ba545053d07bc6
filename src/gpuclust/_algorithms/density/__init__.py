"""Clustering by density."""
