"""Where runs happen, behind one protocol."""
