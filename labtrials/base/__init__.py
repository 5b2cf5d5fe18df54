"""Records, events, dimensions, options and errors. Uses the standard library only."""
