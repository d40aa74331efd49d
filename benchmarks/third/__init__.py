"""Workloads that nothing has been tuned to. Replace them once something is."""
