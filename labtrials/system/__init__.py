"""The machine: memory, cgroups, GPUs, processes, pipes and Python's own modules."""
