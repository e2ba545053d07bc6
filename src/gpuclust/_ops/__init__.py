"""The primitives. Each has a file here for its contract, and one of the same name in each path.

`portable` is complete, and `cpu` and `cuda` must agree with it. Throughout, X is a finite,
C-contiguous float32 or float64 matrix of fewer than 2³¹ rows. Centres and weights are float64, on
the device of X, and weights of None are all 1.

The *reference* distance adds float64 squared differences in feature order, with no FMA.
"""
