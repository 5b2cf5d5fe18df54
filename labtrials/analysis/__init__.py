"""What a sweep's trials show: importance, advice and leaks."""
