"""From a `Schedule` to the kernel form: functions that are flat lists of typed `instructions`.

Lanes, tails, summation runs, local memory and barriers are all explicit in it, so a renderer only
spells. `emitter` appends instructions; `integers`, `values` and `stores` lower the parts of a
kernel, `loop_nests` a whole one for a CPU, and `work_items` for a GPU. `launches` joins them.
"""
