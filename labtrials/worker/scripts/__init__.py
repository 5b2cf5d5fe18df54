"""Following what a trial leaves to other processes, and what it prints."""
