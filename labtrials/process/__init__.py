"""The supervisor, its workers, and what crosses between them and the kernel."""
