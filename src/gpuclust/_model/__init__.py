"""What all estimators share: their base classes, metrics, pickling, and the cache of derived state."""
