"""Scalar expressions and index maps: the vocabulary that every later stage is written in.

`index` holds integer expressions in affine normal form with bounds, `tables` turns integer arrays
into them and back, and `equations` solves them. `functions` is the table of scalar functions,
`algebra` the identities that prune them, and `scalar` the trees that kernels are made of.
"""
