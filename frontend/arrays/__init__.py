"""What stands behind `Tensor`: NumPy's indexing, views and assignment, on immutable nodes."""
