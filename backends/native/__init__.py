"""The native back end: it takes a module, compiles it in this process with LLVM, and runs it.

`processor` describes the machine, `vector_math` supplies elementary functions on vectors, and
`machine_code` compiles and links. `execution` calls the result through `binding`, which relies on
`layouts`, and spreads it over the cores with `threads`.
"""
