"""The loop of a sweep and its results. Knows no widget: it tells its listeners."""
