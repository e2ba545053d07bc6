"""k-means with limits on the sizes of its clusters.

`search` makes a `start`, and improves it by `lloyd` and `refine`. The assignment step is a transportation problem.
`auction` solves it by rounds of `flows`, on a `market` that holds the prices and each row's `shortlist` of centres.
`sizes` holds the limits.
"""
