"""Clustering by density: DBSCAN, HDBSCAN, and the choice of DBSCAN's `eps`."""
