"""What users touch: the magic, the functions, the views and the command."""
