"""Objects on their way to another process or to disk, and their fingerprints."""
