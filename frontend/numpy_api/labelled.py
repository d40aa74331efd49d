"""The former name of `pandas_objects`, until its last importers have moved."""

from derivant.numpy_api.pandas_objects import Labelled, is_labelled

__all__ = ["Labelled", "is_labelled"]
