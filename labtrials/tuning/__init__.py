"""The controller of a sweep, and the rules that it follows. Knows no widget."""
