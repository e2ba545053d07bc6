"""The algorithms and workflows, each written once on the array API and the primitives."""
