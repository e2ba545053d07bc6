"""Learning from few labels, by passing them on within k-means clusters."""
