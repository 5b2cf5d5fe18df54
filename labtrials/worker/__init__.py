"""What runs in a worker: one run of the user's code."""
