"""Search, storage, executors and cell compilation."""
