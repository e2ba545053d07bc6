"""k-means: `KMeans`, `MiniBatchKMeans` and `kmeans_plusplus`.

A fit goes from `estimator` to `fit` (the search), which draws `starts` and improves them by `lloyd` and `refine`. Those
reach the rows only through `assignment`. `minibatch` runs the same search on a `sample`, or on a `stream`'s `summary`.
Where `size_min` or `size_max` binds, `limits` goes on from the search's result.
"""
