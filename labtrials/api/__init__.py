"""What users call: the magic, the functions, `Sweep`, `Trial` and the command."""
