"""Whole solves and their derivatives, at equal accuracy.

    python -m benchmarks.solves [JOB ...]

Each contender has a process of its own. Its tolerance is tightened until its result is within 1e-5
of a reference, and it is then timed. Derivant's entry is the plain SciPy code under a transform.
"""
