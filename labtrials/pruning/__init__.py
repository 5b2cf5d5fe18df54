"""Whether a trial continues, stops early, or is promoted to a full run."""
