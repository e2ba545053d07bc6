"""What the paths have in common: exact arithmetic, error bounds, and the layout of the tree."""
