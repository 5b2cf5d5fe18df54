"""The processes that start, watch and end workers."""
