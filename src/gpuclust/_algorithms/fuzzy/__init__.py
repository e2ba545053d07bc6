"""Fuzzy c-means, plain and with a guided filter."""
