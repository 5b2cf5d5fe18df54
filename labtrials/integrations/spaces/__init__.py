"""Ready-made spaces. They lie together, since a space is told from the others by its parameters' names."""
