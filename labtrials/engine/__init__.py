"""The controller of a sweep, and the rules that it follows. It knows no widget."""
