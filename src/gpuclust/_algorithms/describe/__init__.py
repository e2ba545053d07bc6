"""Describing each cluster: its size, its silhouette, its most typical row and the features that set it apart."""
