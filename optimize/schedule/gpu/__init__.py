"""What is particular to a GPU: it takes the nodes and kernels of `schedule`, and shapes them for
work-groups.

`gpu_plans` changes what is planned and stored, and `work_groups` shares a kernel among work-items.
"""
