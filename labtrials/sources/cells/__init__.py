"""From the text of a cell to something that a worker can run."""
