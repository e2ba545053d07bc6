"""Agglomerative clustering: start with each row alone, and merge the two closest clusters until one is left.

A *merge* is held as an edge between one row of each cluster, and its length is the merge's height. `linkages` finds the
merges, with `ward` and `connectivity` for Ward's method. `tree` turns them into a tree, and cuts it.
"""
