"""Public calls at default settings, beside scikit-learn's, on real data and on shapes drawn from a seed."""
