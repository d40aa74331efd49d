"""From a function and its arguments to a result.

`compiled` is the callable that users hold. It makes a `specialisation` for each kind of
`arguments`, and keeps those in `programs`. It recognises a repeated call by `shortcuts`, which
`shortcut_source` writes and `native_guards` speeds up. The other files are further ways to call:
from variables, with state, from memory, without waiting, over Dask, or as exported source.
"""
