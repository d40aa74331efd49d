"""From a function and its arguments to a result.

`compiled` is the callable that users hold. It makes a `specialisation` for each kind of arguments,
keeps those in `programs`, and recognises a repeated call by `shortcuts`, with `native_guards`. The
other files are further ways to call: from variables, with state, from memory, without waiting, over
Dask, or as exported source.
"""
